/* The peer of diel_ipy.jacobi: Jacobi's method in C + MPI, as a careful programmer writes it.
 *
 * Blocks of rows, one halo exchange and one reduction a step, the update and the residual fused
 * in one vectorised loop, aligned rows, and a swap of pointers in place of a copy.
 *
 *     jacobi N TOLERANCE MAX_STEPS INPUT OUTPUT
 *
 * INPUT holds (N + 2) x (N + 2) doubles, and OUTPUT gets the N x N inside the rim.
 * Prints the steps, the residual, and the seconds that the slowest rank spent stepping.
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LINE = 8, HUGE_PAGE = 2 << 20 };

static void require(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Column 1 starts a cache line. `skew` keeps two grids from competing for the same cache sets. */
static double *new_grid(size_t count, size_t skew)
{
    size_t bytes = ((count + skew + LINE) * sizeof(double) / HUGE_PAGE + 1) * HUGE_PAGE;
    double *memory = aligned_alloc(HUGE_PAGE, bytes);
    require(memory != NULL, "aligned_alloc");
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE); /* NumPy asks for them too. */
#endif
    memset(memory, 0, bytes);
    return memory + skew + LINE - 1;
}

static double step(const double *restrict old, double *restrict new, long rows, long n, long stride)
{
    double largest = 0.0;
    for (long i = 1; i <= rows; i++) {
        /* Several running maxima, so that the loop does not wait on one chain of them. */
#pragma omp simd reduction(max : largest) simdlen(32)
        for (long k = i * stride + 1; k <= i * stride + n; k++) {
            new[k] = 0.25 * (old[k + stride] + old[k - stride] + old[k + 1] + old[k - 1]);
            largest = fmax(largest, fabs(new[k] - old[k]));
        }
    }
    return largest;
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc != 6 || atol(argv[1]) < size) {
        fprintf(stderr, "usage: jacobi N TOLERANCE MAX_STEPS INPUT OUTPUT, with N >= ranks\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    long n = atol(argv[1]), max_steps = atol(argv[3]);
    double tolerance = atof(argv[2]);
    long rows = n / size + (rank < n % size);
    long first = rank * (n / size) + (rank < n % size ? rank : n % size);
    long stride = (n + 2 + LINE - 1) / LINE * LINE;
    int up = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int down = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;

    double *old = new_grid((rows + 2) * stride, 0), *new = new_grid((rows + 2) * stride, 32 * LINE);
    FILE *input = fopen(argv[4], "rb");
    require(input && fseek(input, first * (n + 2) * sizeof(double), SEEK_SET) == 0, argv[4]);
    for (long i = 0; i < rows + 2; i++)
        require(fread(old + i * stride, sizeof(double), n + 2, input) == (size_t)n + 2, argv[4]);
    fclose(input);
    memcpy(new, old, (rows + 2) * stride * sizeof(double));

    long steps = 0;
    double residual = 0.0;
    MPI_Barrier(MPI_COMM_WORLD);
    double started = MPI_Wtime();
    while (steps < max_steps) {
        MPI_Request halo[4];
        MPI_Status statuses[4];
        MPI_Irecv(old + 1, n, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, &halo[0]);
        MPI_Irecv(old + (rows + 1) * stride + 1, n, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, &halo[1]);
        MPI_Isend(old + stride + 1, n, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, &halo[2]);
        MPI_Isend(old + rows * stride + 1, n, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, &halo[3]);
        MPI_Waitall(4, halo, statuses);

        double largest = step(old, new, rows, n, stride);
        MPI_Allreduce(&largest, &residual, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        double *swap = old;
        old = new;
        new = swap;
        steps++;
        if (residual <= tolerance)
            break;
    }
    double mine = MPI_Wtime() - started, seconds;
    MPI_Reduce(&mine, &seconds, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);

    for (int turn = 0; turn < size; turn++) {
        if (turn == rank) {
            FILE *output = fopen(argv[5], rank == 0 ? "wb" : "ab");
            require(output != NULL, argv[5]);
            for (long i = 1; i <= rows; i++) {
                size_t written = fwrite(old + i * stride + 1, sizeof(double), n, output);
                require(written == (size_t)n, argv[5]);
            }
            require(fclose(output) == 0, argv[5]);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (rank == 0)
        printf("%ld %.17g %.9f\n", steps, residual, seconds);
    MPI_Finalize();
    return 0;
}
