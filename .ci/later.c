/* Preloaded, this puts the clock and the times of files two years on, in a process and in its children (glibc 2.33+).
   libfaketime 0.9.10 breaks Python's time.sleep and leaves the files behind; time-machine leaves both files and children. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>

#define SHIFT (731L * 24 * 60 * 60)
#define REAL(name) ({ static __typeof__(&name) real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = REAL(clock_gettime)(clock, now);
    if (!failed && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += SHIFT;
    return failed;
}

int gettimeofday(struct timeval *now, void *zone) {
    int failed = REAL(gettimeofday)(now, zone);
    if (!failed) now->tv_sec += SHIFT;
    return failed;
}

time_t time(time_t *copy) {
    time_t now = REAL(time)(NULL) + SHIFT;
    return copy ? (*copy = now) : now;
}

static int shifted(int failed, struct stat64 *file) {
    if (!failed) file->st_atime += SHIFT, file->st_mtime += SHIFT, file->st_ctime += SHIFT;
    return failed;
}

int stat64(const char *path, struct stat64 *file) { return shifted(REAL(stat64)(path, file), file); }
int lstat64(const char *path, struct stat64 *file) { return shifted(REAL(lstat64)(path, file), file); }
int fstat64(int handle, struct stat64 *file) { return shifted(REAL(fstat64)(handle, file), file); }
int fstatat64(int folder, const char *path, struct stat64 *file, int flags) {
    return shifted(REAL(fstatat64)(folder, path, file, flags), file);
}

int utimensat(int folder, const char *path, const struct timespec times[2], int flags) {
    if (!times) return REAL(utimensat)(folder, path, NULL, flags);
    struct timespec real[2] = {{times[0].tv_sec - SHIFT, times[0].tv_nsec}, {times[1].tv_sec - SHIFT, times[1].tv_nsec}};
    return REAL(utimensat)(folder, path, real, flags);
}
