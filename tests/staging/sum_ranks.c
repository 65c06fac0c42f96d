/* Adds up its ranks, and then ends as its first argument says. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum, input = -1;
    char host[256], name[64];
    const char *ending = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (scanf("%d", &input) != 1) input = -1;
    gethostname(host, sizeof host);
    snprintf(name, sizeof name, "rank-%d.txt", rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%s %d\n", host, (int)getpid());
    fclose(file);
    printf("%d of %d: sum %d, input %d\n", rank, size, sum, input);
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) {
        if (!strcmp(ending, "crash")) raise(SIGSEGV);
        if (!strcmp(ending, "exit")) fputs("no convergence\n", stderr), exit(4);
        if (!strcmp(ending, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
    }
    if (!strcmp(ending, "wait")) sleep(600);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
