// Starts NCCL the way that nccl-tests and Horovod do: rank 0 makes the id, and MPI_Bcast brings it to the others.
// Nothing here is particular to dlaunch.
//
//     mpicc nccl_with_mpi.c -I/usr/local/cuda/include -L/usr/local/cuda/lib64 -lnccl -lcudart -o nccl_with_mpi
//     dlaunch ./nccl_with_mpi

#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>

static void give_up(const char* library, const char* why) {
    fprintf(stderr, "%s: %s\n", library, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check_cuda(cudaError_t result) {
    if (result != cudaSuccess) give_up("CUDA", cudaGetErrorString(result));
}

static void check_nccl(ncclResult_t result) {
    if (result != ncclSuccess) give_up("NCCL", ncclGetErrorString(result));
}

// The rank's place among those of its node.
static int find_local_rank(void) {
    MPI_Comm node;
    int local_rank = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local_rank);
    MPI_Comm_free(&node);
    return local_rank;
}

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int local_rank = find_local_rank();

    ncclUniqueId id;
    if (rank == 0) check_nccl(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);

    // A rank may see all GPUs of its node, or only its own.
    int gpus = 1;
    ncclComm_t nccl = NULL;
    check_cuda(cudaGetDeviceCount(&gpus));
    check_cuda(cudaSetDevice(local_rank % gpus));
    check_nccl(ncclCommInitRank(&nccl, size, id, rank));

    int number = rank + 1;
    void* buffer = NULL;
    check_cuda(cudaMalloc(&buffer, sizeof number));
    check_cuda(cudaMemcpy(buffer, &number, sizeof number, cudaMemcpyHostToDevice));
    check_nccl(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, nccl, NULL));
    check_cuda(cudaMemcpy(&number, buffer, sizeof number, cudaMemcpyDeviceToHost));
    printf("reduced %d of %d: %d\n", rank, size, number);

    check_cuda(cudaFree(buffer));
    check_nccl(ncclCommDestroy(nccl));
    return MPI_Finalize();
}
