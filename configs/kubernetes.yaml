# Two pods of one job. Kubeflow's PyTorchJob and TrainJob set the PET_* variables by themselves,
# so there the command is all that is needed.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # Longer than dlaunch's --shutdown-timeout, so that ranks get all of that to save, and dlaunch can still report.
      terminationGracePeriodSeconds: 60
      # NCCL and data loaders need more than a container's 64 MiB of /dev/shm. What they use counts as the pod's memory.
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 16Gi}
      containers:
        - name: train
          image: your-image-with-dlaunch
          command: [dlaunch, train.py]
          env:
            - {name: PET_NNODES, value: "2"}
            - {name: PET_MASTER_ADDR, value: train-0.train}
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          resources:
            limits:
              nvidia.com/gpu: 8
