"""Never imported: the `params` package takes precedence.

The dvc.yaml of release 0.1.0 lists this path as a dependency of `check`. Without it, DVC fails
before that stage can archive the workspace's model and print the upgrade command.
"""
