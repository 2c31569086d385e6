# Single instructions, as GCC and Clang offer them, and a lock made of one.
cdef extern from *:
    """
    #include <pthread.h>
    #include <sched.h>

    #define memviz_bit_length(number) ((number) ? 64 - __builtin_clzll(number) : 0)
    #ifdef __x86_64__ /* where the builtin would only fetch it to read */
    #define memviz_prefetch_to_write(address) __asm__("prefetchw (%0)" : : "r"(address))
    #else
    #define memviz_prefetch_to_write(address) __builtin_prefetch(address, 1)
    #endif
    #define memviz_lock_briefly(lock) \
        do { while (__atomic_test_and_set(lock, __ATOMIC_ACQUIRE)) sched_yield(); } while (0)
    #define memviz_unlock(lock) __atomic_clear(lock, __ATOMIC_RELEASE)
    """
    void lock_briefly "memviz_lock_briefly"(char* lock) noexcept nogil
    void unlock "memviz_unlock"(char* lock) noexcept nogil
    int add_fork_handlers "pthread_atfork"(
        void (*before)() noexcept, void (*in_parent)() noexcept, void (*in_child)() noexcept
    ) noexcept nogil
    void prefetch_to_write "memviz_prefetch_to_write"(const void* address) noexcept nogil
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil
    int bit_length "memviz_bit_length"(unsigned long long number) noexcept nogil
