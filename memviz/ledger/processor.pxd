# Single instructions, as GCC and Clang offer them.
cdef extern from *:
    """
    #define memviz_bit_length(number) ((number) ? 64 - __builtin_clzll(number) : 0)
    #define memviz_prefetch_to_write(address) __builtin_prefetch(address, 1)
    """
    void prefetch_to_write "memviz_prefetch_to_write"(const void* address) noexcept nogil
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil
    int bit_length "memviz_bit_length"(unsigned long long number) noexcept nogil
