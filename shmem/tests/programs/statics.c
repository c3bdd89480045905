// Programs whose static data cannot simply be moved to shared pages. The argument names which, and all exit with 0.
// Built with LATE, it loads libshmem itself, as a plug-in would be.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <shmem.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) (!strcmp(arguments[1], name))
#if defined(LATE)
#define CALL(function) (*(void **)&call = dlsym(dlopen("libshmem.so.0", RTLD_NOW), #function), call())
static void (*call)(void);
#else
#define CALL(function) function()
#endif

#if defined(SPARSE)
char sparse[600 << 20];
#endif
static volatile long initialised = 7, is_child;

static void note_child(void) { is_child = 1; }

static int child_has_its_own(void) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(initialised != 7 || !is_child);
    return waitpid(child, &status, 0) == child && status == 0 && !is_child;
}

int main(int count, char **arguments) {
    if (count < 2 || pthread_atfork(NULL, NULL, note_child)) return 2;
    if (IS("locked") && mlock((void *)&initialised, sizeof initialised)) return 3;
    CALL(shmem_init);
#if !defined(LATE)
    if ((shmem_ptr((void *)&initialised, 1 - shmem_my_pe()) != NULL) != IS("closed")) return 4;
#endif
    CALL(shmem_finalize);
    // As a daemon does. Each descriptor is then an empty file.
    if (IS("closed"))
        for (int empty = memfd_create("empty", 0), fd = 3; fd < 256; fd++) dup2(empty, fd);
    return child_has_its_own() ? 0 : 5;
}
