/* A thread that does one piece of work at a time, and knows nothing of Python.
 *
 * It ends when it has been idle for a while, and before a fork. Work that it has not begun when
 * its result is wanted is done by whoever wants it, so a machine with no core to spare, or a
 * process that may start no thread, loses nothing.
 */
#include <pthread.h>
#include <signal.h>
#include <time.h>

#define IDLE_SECONDS 1

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static void (*waiting_work)(void);
static pthread_t thread;
static int is_working, is_running, must_end, must_join;

static void *run(void *unused) {
    struct timespec until;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    pthread_mutex_lock(&mutex);
    do {
        while (waiting_work != NULL) {
            void (*work)(void) = waiting_work;
            waiting_work = NULL;
            is_working = 1;
            pthread_mutex_unlock(&mutex);
            work();
            pthread_mutex_lock(&mutex);
            is_working = 0;
            pthread_cond_broadcast(&changed);
        }
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += IDLE_SECONDS;
    } while (!must_end && pthread_cond_timedwait(&changed, &mutex, &until) == 0);
    is_running = 0;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return NULL;
}

/* A thread that has said it is done may still hold a lock of the C library as it exits. */
static void join(void) {
    if (must_join) {
        pthread_join(thread, NULL);
    }
    must_join = 0;
}

static void start(void) {
    join();
    is_running = must_join = pthread_create(&thread, NULL, run, NULL) == 0;
}

/* The last piece of work must have been finished. Gives whether it had to start the thread. */
int memviz_begin_work(void (*work)(void)) {
    pthread_mutex_lock(&mutex);
    int must_start = !is_running && !must_end;
    waiting_work = work;
    if (must_start) {
        start();
    }
    pthread_mutex_unlock(&mutex);
    pthread_cond_broadcast(&changed);
    return must_start;
}

void memviz_finish_work(void) {
    pthread_mutex_lock(&mutex);
    void (*work)(void) = waiting_work;
    waiting_work = NULL;
    while (is_working) {
        pthread_cond_wait(&changed, &mutex);
    }
    pthread_mutex_unlock(&mutex);
    if (work != NULL) {
        work();
    }
}

static void before_fork(void) {
    pthread_mutex_lock(&mutex);
    must_end = 1;
    pthread_cond_broadcast(&changed);
    while (is_running) {
        pthread_cond_wait(&changed, &mutex);
    }
    join();
}

static void after_fork(void) {
    must_end = 0;
    pthread_mutex_unlock(&mutex);
}

void memviz_init_worker(void) { pthread_atfork(before_fork, after_fork, after_fork); }
