# An autoscaling Ray cluster on EC2 with spot GPU workers. See docs/infra.md.
# Deploy aws-access.yaml and fill in each REPLACE. Then: ray up infra/aws.yaml
# In params.yaml, under resources: {max_nodes: 8, cpus_per_node: 8, gpus_per_node: 1}
cluster_name: veilmatch # aws-access.yaml lets the head manage only instances tagged with this name
max_workers: 8
upscaling_speed: 8 # DDP starts only once all its workers are running
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a stopped instance would retain images on its disk

auth:
  ssh_user: ubuntu

docker:
  image: REPLACE-IMAGE
  container_name: veilmatch
  run_options:
    - --gpus=all
    - --ulimit=nofile=65536:65536
    - --env=AWS_EC2_METADATA_DISABLED=false # the instance's role is the only credential

initialization_commands:
  - >-
    aws ecr get-login-password --region us-west-2
    | docker login --username AWS --password-stdin REPLACE-REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 0} # reserves the head's cores and GPU for the driver
    node_config:
      <<: &machine
        InstanceType: g6.2xlarge # one L4, 8 cores, 32 GiB
        ImageId: REPLACE-AMI # Ubuntu with Docker and NVIDIA's driver and container toolkit
        # Without a group, the launcher creates one that allows SSH from any address.
        SecurityGroupIds: [REPLACE-SECURITY-GROUP]
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 1}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1 # the raw dataset plus about 60 kB per image
            Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      # Without a profile, the launcher creates one with full access to EC2 and S3.
      IamInstanceProfile: {Name: veilmatch-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      IamInstanceProfile: {Name: veilmatch-worker}
      InstanceMarketOptions: {MarketType: spot}

# The container image has all dependencies. Ray's defaults would install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The launcher's shell sets OMP_NUM_THREADS=1, which would limit every stage to one core.
head_start_ray_commands:
  - ray stop
  - >-
    OMP_NUM_THREADS=8 ray start --head --port=6379 --num-cpus=0 --num-gpus=0
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - env --unset=OMP_NUM_THREADS ray start --address=$RAY_HEAD_IP:6379
