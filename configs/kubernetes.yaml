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
          resources:
            limits:
              nvidia.com/gpu: 8
