# An MPIJob of Kubeflow's MPI Operator, with dlaunch in mpirun's place: two workers of eight GPUs.
# The operator gives the launcher a hostfile, and all pods a key for ssh. The image needs what it would for mpirun:
# ssh and sshd, with StrictHostKeyChecking and StrictModes turned off.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: train
spec:
  slotsPerWorker: 8
  runPolicy:
    cleanPodPolicy: Running
    # dlaunch waits for workers that start late, so its pod need not be tried again for their sake.
    backoffLimit: 0
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          # Longer than dlaunch's --shutdown-timeout, so that ranks get all of that to save, and dlaunch can still report.
          terminationGracePeriodSeconds: 60
          containers:
            - name: launcher
              image: your-image-with-dlaunch
              command: [dlaunch, -np, "16", --bind-to, none, -x, NCCL_DEBUG=WARN, train.py]
    Worker:
      replicas: 2
      template:
        spec:
          # NCCL and data loaders need more than a container's 64 MiB of /dev/shm.
          volumes:
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 16Gi}
          containers:
            # With no command, the operator has it run sshd.
            - name: worker
              image: your-image-with-dlaunch
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
              resources:
                limits:
                  nvidia.com/gpu: 8
