# Single instructions, where the compiler offers them.
cdef extern from *:
    """
    #if defined(__GNUC__)
    #define memviz_prefetch(address) __builtin_prefetch(address)
    #define memviz_bit_length(number) ((number) ? 64 - __builtin_clzll(number) : 0)
    #else
    #define memviz_prefetch(address)
    static inline int memviz_bit_length(unsigned long long number) {
        int length = 0;
        for (; number; number >>= 1) length++;
        return length;
    }
    #endif
    """
    void prefetch "memviz_prefetch"(const void* address) noexcept nogil
    int bit_length "memviz_bit_length"(unsigned long long number) noexcept nogil
