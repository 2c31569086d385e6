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
#include <time.h>
#include <unistd.h>

#define TICK_US 20000
#define TICKS_TO_BEGIN 40
#define TICKS_TO_END 200

static void (*pythons_handler)(int);
static struct sigaction last_action; /* the default, or a library's handler that ends the process */
static siginfo_t received;
static sem_t signalled;
static struct timespec signalled_at;
static volatile pid_t owner;
static volatile int is_signalled, has_begun;
static char **volatile stand_in; /* its arguments, NULL, its environment, NULL */

/* It returns only in a container's first process, which the default action leaves alone. */
void memviz_die_by_sigterm(void) {
    if (last_action.sa_flags & SA_SIGINFO) {
        last_action.sa_sigaction(SIGTERM, &received, NULL);
    }
    signal(SIGTERM, SIG_DFL);
    kill(getpid(), SIGTERM);
    usleep(5 * TICK_US);
    is_signalled = 0;
}

static void on_sigterm(int number) {
    int error = errno;
    if (getpid() != owner) { /* a child that has yet to take over, and has only its parent's work */
        memviz_die_by_sigterm();
        return;
    }
    if (!is_signalled) {
        clock_gettime(CLOCK_MONOTONIC, &signalled_at);
    }
    is_signalled = 1;
    sem_post(&signalled);
    if (pythons_handler != SIG_DFL) {
        pythons_handler(number);
    }
    errno = error;
}

/* Only for a library's handler: C code may save the other, and call it with one argument. */
static void on_sigterm_with_info(int number, siginfo_t *info, void *context) {
    received = *info;
    on_sigterm(number);
}

/* Unwatched, the parent would have died before it could fork. */
static void end_a_late_child(void) {
    if (is_signalled) {
        signal(SIGTERM, SIG_DFL);
        raise(SIGTERM);
        _exit(128 + SIGTERM);
    }
}

/* Makes the signal this process's own to handle. */
void memviz_own_sigterm(void) {
    if (owner == 0 && sem_init(&signalled, 0, 0) == 0) {
        pthread_atfork(NULL, NULL, end_a_late_child);
    } else if (owner == 0) {
        return;
    }
    owner = getpid();
}

/* Puts our handler in front of the present one. Python's is called at once, and a library's last. */
void memviz_chain_sigterm(void) {
    static const struct sigaction none;
    struct sigaction action;
    sigaction(SIGTERM, NULL, &action);
    if (owner == 0 || action.sa_handler == on_sigterm ||
        action.sa_sigaction == on_sigterm_with_info) {
        return;
    }
    if (action.sa_flags & SA_SIGINFO) {
        last_action = action;
        pythons_handler = SIG_DFL;
        action.sa_sigaction = on_sigterm_with_info;
    } else {
        last_action = none;
        pythons_handler = action.sa_handler;
        action.sa_handler = on_sigterm;
    }
    sigaction(SIGTERM, &action, NULL);
}

int memviz_is_ending(void) { return is_signalled; }

double memviz_signal_time(void) { return signalled_at.tv_sec + signalled_at.tv_nsec / 1e9; }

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

/* Gives false if it can't wait. */
int memviz_wait_for_sigterm(void) {
    pthread_t thread;
    if (owner == 0) {
        return 0;
    }
    while (sem_wait(&signalled) != 0) {
    }
    if (pthread_create(&thread, NULL, keep_time, NULL) == 0) {
        pthread_detach(thread);
    }
    return 1;
}

/* Gives the main thread a moment, if it has been told. */
int memviz_main_thread_has_begun(void) {
    usleep(pythons_handler != SIG_DFL ? 5 * TICK_US : 0);
    return has_begun;
}
