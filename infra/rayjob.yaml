# One veilmatch job on KubeRay 1.7, on a cluster that lasts as long as the job. See docs/infra.md.
# In params.yaml, under resources: {max_nodes: 8, cpus_per_node: 6, gpus_per_node: 1}
# Fill in each REPLACE. Then, from the workspace:
#   kubectl create namespace veilmatch
#   kubectl -n veilmatch create configmap workspace --from-file=params.yaml --from-file=dvc.yaml
#   kubectl apply -f rayjob.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: veilmatch # grant this account access to the bucket, by EKS Pod Identity or an IRSA annotation
  namespace: veilmatch
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: veilmatch
  namespace: veilmatch
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    - from: # the operator polls the Jobs API for the job status
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: REPLACE-OPERATOR-NAMESPACE}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {port: 8265, protocol: TCP}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: veilmatch
  namespace: veilmatch
spec:
  entrypoint: veilmatch job
  runtimeEnvYAML: |
    working_dir: /workspace
  backoffLimit: 2 # a new cluster resumes from S3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  # This pod runs `ray job submit`, which uploads its /workspace.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      affinity: &not-on-spot
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                  - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                  - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
      containers:
        - name: submitter
          image: &image REPLACE-IMAGE
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: workspace, mountPath: /workspace, readOnly: true}
      volumes:
        - name: workspace
          configMap: {name: workspace}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token} # the operator generates a token and stores it in a Secret
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: *container-security
    headGroupSpec:
      serviceType: ClusterIP
      # Reserves the head's cores and GPU for the driver.
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: veilmatch
          securityContext: *pod-security
          affinity: *not-on-spot
          tolerations: &on-gpu-nodes
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-head
              image: *image
              securityContext: *container-security
              env:
                - {name: OMP_NUM_THREADS, value: "6"} # Ray's default for a driver is 1
              envFrom: &s3-settings # for keys or AWS_ENDPOINT_URL, where there is no role
                - secretRef: {name: s3, optional: true}
              resources: &one-gpu
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
              volumeMounts: &cache
                - {name: cache, mountPath: /home/ray/.cache}
          volumes: &cache-disk
            - name: cache # the raw dataset plus about 60 kB per image
              ephemeral:
                volumeClaimTemplate:
                  spec:
                    accessModes: [ReadWriteOnce]
                    resources:
                      requests: {storage: 500Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: veilmatch
            automountServiceAccountToken: false # only the head's autoscaler calls Kubernetes
            securityContext: *pod-security
            tolerations: *on-gpu-nodes
            containers:
              - name: ray-worker
                image: *image
                securityContext: *container-security
                envFrom: *s3-settings
                resources: *one-gpu
                volumeMounts: *cache
            volumes: *cache-disk
