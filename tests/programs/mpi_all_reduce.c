// mpi_all_reduce [TROUBLE]: adds up a number from every rank. The last rank may first run into a trouble of that name.

#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    int total = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    const char* trouble = argc > 1 && rank == size - 1 ? argv[1] : "";
    if (argc > 1) {
        MPI_Comm node;
        int local_rank = 0;
        int local_size = 0;
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
        MPI_Comm_rank(node, &local_rank);
        MPI_Comm_size(node, &local_size);
        printf("ready %d %d as local %d of %d\n", rank, getpid(), local_rank, local_size);
        fflush(stdout);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (strcmp(trouble, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
    if (strcmp(trouble, "leave") == 0) _exit(0);
    if (strcmp(trouble, "die") == 0) raise(SIGKILL);
    if (strcmp(trouble, "die-once") == 0 && strcmp(getenv("DLAUNCH_ATTEMPT"), "0") == 0) raise(SIGKILL);
    if (strcmp(trouble, "pause") == 0) pause();

    const int mine = rank + 1;
    MPI_Allreduce(&mine, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("reduced %d of %d: %d\n", rank, size, total);
    return MPI_Finalize();
}
