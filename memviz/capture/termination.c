/* What a job's end by SIGTERM needs below Python, whose own handlers wait for the main thread.
 *
 * The signal also wakes a thread that can finish the job's work. If no Python code has begun on
 * that soon, since a C call holds the GIL, a stand-in process tidies up. Either way the process
 * dies by the signal within a few seconds.
 */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/wait.h>
#include <unistd.h>

#define TICK_US 20000
#define TICKS_TO_BEGIN 40
#define TICKS_TO_END 200

static void (*pythons_handler)(int);
static sem_t signalled;
static int has_semaphore;
static volatile int has_begun;
static char **volatile stand_in; /* its arguments, NULL, its environment, NULL */

static void on_sigterm(int number) {
    int error = errno;
    sem_post(&signalled);
    if (pythons_handler != SIG_DFL) {
        pythons_handler(number);
    }
    errno = error;
}

/* Puts our handler in front of the present one, which is Python's or the default. */
void memviz_chain_sigterm(void) {
    struct sigaction action;
    has_semaphore = has_semaphore || sem_init(&signalled, 0, 0) == 0;
    sigaction(SIGTERM, NULL, &action);
    if (has_semaphore && action.sa_handler != on_sigterm) {
        pythons_handler = action.sa_handler;
        action.sa_handler = on_sigterm;
        sigaction(SIGTERM, &action, NULL);
    }
}

/* It returns only in a container's first process, which the default action leaves alone. */
void memviz_die_by_sigterm(void) {
    signal(SIGTERM, SIG_DFL);
    kill(getpid(), SIGTERM);
    usleep(5 * TICK_US);
}

void memviz_note_that_the_end_has_begun(void) { has_begun = 1; }

void memviz_set_stand_in(char **strings) { stand_in = strings; }

static pid_t start_stand_in(void) {
    char **arguments = stand_in, **environment = arguments;
    pid_t child = 0;
    while (environment != NULL && *environment++ != NULL) {
    }
    if (arguments == NULL || arguments[0] == NULL) {
        return -1;
    }
    return posix_spawn(&child, arguments[0], NULL, NULL, arguments, environment) ? -1 : child;
}

static void *keep_time(void *unused) {
    pid_t child = 0;
    for (int tick = 0; tick < TICKS_TO_END; tick++) {
        usleep(TICK_US);
        if (tick == TICKS_TO_BEGIN && !has_begun && getpid() != 1) {
            child = start_stand_in();
        }
        if (child < 0 || (child > 0 && waitpid(child, NULL, WNOHANG) != 0)) {
            break;
        }
    }
    memviz_die_by_sigterm();
    return NULL;
}

/* Gives whether the main thread has yet to begin, a moment after the signal. */
int memviz_wait_for_sigterm(void) {
    pthread_t thread;
    if (!has_semaphore) {
        return 0;
    }
    while (sem_wait(&signalled) != 0) {
    }
    if (pthread_create(&thread, NULL, keep_time, NULL) == 0) {
        pthread_detach(thread);
    }
    usleep(5 * TICK_US);
    return !has_begun;
}
