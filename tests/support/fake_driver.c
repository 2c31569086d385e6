/* CUDA's runtime, its driver and NVML in one library, to preload under the real PyTorch.
 *
 * There are two GPUs of 4 GiB that hand out addresses and run nothing. NVML always has both, and
 * CUDA those that CUDA_VISIBLE_DEVICES gives by number. On each, another process holds 100 MiB
 * times one more than its number, and a context costs 300 MiB. With FAKE_PID set, NVML knows this
 * process by that number, as it does in some containers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MiB ((uint64_t)1 << 20)
#define CAPACITY (4096 * MiB)
#define DRIVERS_OWN (64 * MiB)
#define BASE(gpu) ((uint64_t)(gpu + 1) << 40)
#define DOES_NOTHING(name) int name() { return 0; }

static struct { int has_context, count; uint64_t held, ranges[8192][2]; } gpus[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int current;
static int started;
static uintptr_t handles = 0x10000;

static int visible(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    return list ? (strlen(list) + 1) / 2 : 2;
}
static int gpu_of(int device) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    return list ? list[2 * device] - '0' : device;
}
static uint64_t ours(int gpu) { return gpus[gpu].has_context * 300 * MiB + gpus[gpu].held; }
static uint64_t used(int gpu) { return ours(gpu) + (gpu + 1) * 100 * MiB; }

int cudaGetDeviceCount(int *count) { started = 1; *count = visible(); return 0; }
int cudaGetDevice(int *device) { *device = current; return 0; }
int cudaSetDevice(int device) { gpus[gpu_of(current = device)].has_context = 1; return 0; }
int cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
int cudaGetDeviceProperties(char *properties, int device) {
    memset(properties, 0, 700);
    strcpy(properties, "Fake");
    *(uint64_t *)(properties + 288) = CAPACITY;
    *(uint64_t *)(properties + 296) = 48 << 10; /* shared memory for a block */
    /* What kernels' launches are sized by, at its offsets in CUDA 13. */
    int limits[][2] = {{308, 32}, {320, 1024}, {324, 1024}, {328, 1024}, {332, 64}, {336, INT32_MAX},
                       {340, 65535}, {344, 65535}, {360, 9}, {384, 132}, {604, 2048}, {624, 228 << 10},
                       {632, 65536}, {672, 227 << 10}, {688, 32}};
    for (size_t n = 0; n < sizeof limits / sizeof *limits; n++) {
        *(int *)(properties + limits[n][0]) = limits[n][1];
    }
    return 0;
}
/* CUDA 12 has a few more fields among those. */
int cudaGetDeviceProperties_v2(char *properties, int device) {
    cudaGetDeviceProperties(properties, device);
    memset(properties + 348, 0, 700 - 348);
    int limits[][2] = {{360, 9}, {388, 132}, {624, 2048}, {640, 228 << 10},
                       {648, 65536}, {696, 227 << 10}, {712, 32}};
    for (size_t n = 0; n < sizeof limits / sizeof *limits; n++) {
        *(int *)(properties + limits[n][0]) = limits[n][1];
    }
    return 0;
}
int cudaMemGetInfo(uint64_t *free, uint64_t *total) {
    *total = CAPACITY, *free = CAPACITY - used(gpu_of(current));
    return 0;
}

/* The lowest address that fits, so released addresses come straight back. */
int cudaMalloc(uint64_t *pointer, uint64_t size) {
    int gpu = gpu_of(current), at = 0, refused;
    pthread_mutex_lock(&lock);
    uint64_t (*ranges)[2] = gpus[gpu].ranges, address = BASE(gpu);
    gpus[gpu].has_context = 1;
    if (!(refused = size > CAPACITY - used(gpu))) {
        for (; at < gpus[gpu].count && address + size > ranges[at][0]; at++) {
            address = ranges[at][0] + ranges[at][1];
        }
        memmove(ranges + at + 1, ranges + at, (gpus[gpu].count++ - at) * sizeof *ranges);
        ranges[at][0] = *pointer = address, ranges[at][1] = size, gpus[gpu].held += size;
    }
    pthread_mutex_unlock(&lock);
    return refused ? 2 : 0;
}
int cudaFree(uint64_t address) {
    int gpu = address >= BASE(1);
    pthread_mutex_lock(&lock);
    uint64_t (*ranges)[2] = gpus[gpu].ranges;
    for (int at = 0; at < gpus[gpu].count; at++) {
        if (ranges[at][0] == address) {
            gpus[gpu].held -= ranges[at][1];
            memmove(ranges + at, ranges + at + 1, (--gpus[gpu].count - at) * sizeof *ranges);
        }
    }
    pthread_mutex_unlock(&lock);
    return 0;
}
int cudaHostAlloc(void **pointer, size_t size) { return (*pointer = malloc(size)) ? 0 : 2; }
int cudaFreeHost(void *pointer) { free(pointer); return 0; }

int cudaStreamCreateWithPriority(uintptr_t *stream) { *stream = handles += 0x100; return 0; }
int cudaEventCreateWithFlags(uintptr_t *event) { *event = handles += 0x100; return 0; }
int cudaDeviceGetStreamPriorityRange(int *low, int *high) { *low = 0, *high = -3; return 0; }

/* One stream at a time may capture a graph, which has one node and does nothing. */
static void *capturing;
static uint64_t captures;
int cudaStreamBeginCapture(void *stream) { return capturing = stream, captures++, 0; }
int cudaStreamEndCapture(void *stream, uintptr_t *graph) { return capturing = 0, !(*graph = 0x100); }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = stream && stream == capturing, 0; }
int cudaStreamGetCaptureInfo(void *stream, int *status, uint64_t *id, uintptr_t *graph) {
    cudaStreamIsCapturing(stream, status);
    return id && (*id = captures), graph && (*graph = 0x100), 0;
}
int cudaStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, uintptr_t *graph) {
    return cudaStreamGetCaptureInfo(stream, status, id, graph);
}
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) { return !(*count = 1); }
int cudaGraphInstantiateWithFlags(uintptr_t *ready) { return !(*ready = 0x100); }
int cudaDeviceCanAccessPeer(int *can) { return *can = 0; }
int cudaEventElapsedTime(float *milliseconds) { return *milliseconds = 0; }
DOES_NOTHING(cudaGraphLaunch)
DOES_NOTHING(cudaGraphDestroy)
DOES_NOTHING(cudaGraphExecDestroy)
DOES_NOTHING(cudaMemcpyPeerAsync)
DOES_NOTHING(cudaEventRecordWithFlags)
DOES_NOTHING(cudaGetLastError)
DOES_NOTHING(cudaPeekAtLastError)
DOES_NOTHING(cudaDeviceSynchronize)
DOES_NOTHING(cudaStreamSynchronize)
DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventSynchronize)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(cuThreadExchangeStreamCaptureMode)

/* Kernels, copies, cuBLAS and NCCL do nothing, so a model allocates as it would, and all that it
 * reads back is 0. */
int cudaMemcpyAsync(void *to, void *from, size_t size, int kind) {
    return kind == 2 && !memset(to, 0, size);
}
int cudaPointerGetAttributes(int *attributes) { return *attributes = 0; }
int __cudaGetKernel(void **kernel, void *function) { return !(*kernel = function); }
int cudaFuncGetAttributes(int *attributes) {
    memset(attributes, 0, 64);
    attributes[6] = 1024, attributes[8] = attributes[9] = 90; /* threads, and its architecture */
    return 0;
}
int cudaDeviceGetAttribute(int *value) { return !(*value = 1024); }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { return !(*blocks = 2); }
int cuCtxGetCurrent(uintptr_t *context) { return !(*context = 0x100); }
int cublasCreate_v2(uintptr_t *handle) { return !(*handle = handles += 0x100); }
int cublasLtMatmulAlgoGetHeuristic(
    void *a, void *b, void *c, void *d, void *e, void *f, void *g, int most, void *found, int *count
) {
    return !(*count = 1);
}
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(__cudaPopCallConfiguration)
DOES_NOTHING(__cudaLaunchKernel)
DOES_NOTHING(cudaLaunchKernel)
DOES_NOTHING(cudaLaunchKernelExC)
DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(cudaMemsetAsync)
DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasGetMathMode)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSgemm_v2)
DOES_NOTHING(cublasSgemv_v2)
DOES_NOTHING(cublasSgemmStridedBatched)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasLtMatmul)
DOES_NOTHING(ncclCommInitAll)
DOES_NOTHING(ncclCommDestroy)
DOES_NOTHING(ncclGroupStart)
DOES_NOTHING(ncclGroupEnd)
DOES_NOTHING(ncclBcast)
DOES_NOTHING(ncclReduce)

/* With FAKE_BUSY set, a stream's work is done only at every fifth asking. */
int cudaEventQuery(void) {
    static int asked;
    return getenv("FAKE_BUSY") && ++asked % 5 ? 600 : 0;
}

/* For expandable segments. A page's handle is its size, plus its GPU. */
int cuMemAddressReserve(uint64_t *address, uint64_t size) {
    static uint64_t next = BASE(0) / 64; /* below cudaMalloc's, as a real driver's are */
    *address = next, next += (size + 2 * MiB - 1) / (2 * MiB) * (2 * MiB);
    return 0;
}
int cuMemCreate(uint64_t *handle, uint64_t size) {
    int gpu = gpu_of(current);
    if (size > CAPACITY - used(gpu)) {
        return 2;
    }
    gpus[gpu].has_context = 1, gpus[gpu].held += size, *handle = size + gpu;
    return 0;
}
int cuMemRelease(uint64_t handle) { gpus[handle & 1].held -= handle & ~1; return 0; }
int cuDeviceGetAttribute(int *value) { return *value = 0; }
DOES_NOTHING(cuMemAddressFree)
DOES_NOTHING(cuMemMap)
DOES_NOTHING(cuMemSetAccess)
DOES_NOTHING(cuMemUnmap)

static int unsupported(void) { return 801; }

/* PyTorch 2.6 and earlier look these up before they report a failure. */
#define UNSUPPORTED(name) int name() { return unsupported(); }
UNSUPPORTED(cuGetErrorString)
UNSUPPORTED(cuMemExportToShareableHandle)
UNSUPPORTED(cuMemGetAllocationGranularity)
UNSUPPORTED(cuMemImportFromShareableHandle)
UNSUPPORTED(cuMemsetD32Async)
UNSUPPORTED(cuStreamWriteValue32)

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *found) {
    *function = dlsym(RTLD_DEFAULT, name) ?: unsupported;
    return found ? *found = 0 : 0;
}
int cudaGetDriverEntryPointByVersion(const char *name, void **f, int v, uint64_t flags, int *found) {
    return cudaGetDriverEntryPoint(name, f, flags, found);
}

int cuDeviceGetCount(int *count) { *count = visible(); return started ? 0 : 3; }
int cuDeviceGet(int *handle, int device) { *handle = device; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0x11 * (gpu_of(device) + 1), 16); return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *active = gpus[gpu_of(device)].has_context;
    return 0;
}

DOES_NOTHING(nvmlInit_v2)
DOES_NOTHING(nvmlInitWithFlags)
DOES_NOTHING(nvmlDeviceGetNvLinkRemoteDeviceType)
DOES_NOTHING(nvmlDeviceGetNvLinkRemotePciInfo_v2)
DOES_NOTHING(nvmlSystemGetCudaDriverVersion_v2)
DOES_NOTHING(nvmlDeviceGetGpuFabricInfoV)
DOES_NOTHING(nvmlDeviceGetHandleByPciBusId_v2)
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetComputeRunningProcesses(void *handle, unsigned *count) { return *count = 0; }
int nvmlDeviceGetHandleByUUID(const char *name, uintptr_t *handle) {
    *handle = name[4] - '0';
    return strncmp(name, getenv("FAKE_MIG") ? "MIG-" : "GPU-", 4) ? 6 : 0;
}
/* With FAKE_MIG set, each device is instance 7 of one GPU. */
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(uintptr_t handle, uintptr_t *parent) {
    *parent = 9;
    return 0;
}
int nvmlDeviceGetGpuInstanceId(uintptr_t handle, unsigned *id) { *id = 7; return handle == 9 ? 3 : 0; }
int nvmlDeviceGetUUID(uintptr_t handle, char *uuid) {
    strcpy(uuid, handle == 9 ? "GPU-of-the-parent" : "MIG-its-own");
    return 0;
}
int nvmlDeviceGetMemoryInfo_v2(uintptr_t handle, uint64_t *memory) {
    memory[1] = CAPACITY + DRIVERS_OWN, memory[2] = DRIVERS_OWN;
    memory[3] = CAPACITY - used(handle - 1), memory[4] = used(handle - 1);
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t handle, unsigned *count, uint64_t *rows) {
    int gpu = handle - 1;
    *count = 1 + gpus[gpu].has_context;
    if (rows == NULL) {
        return 7;
    }
    rows[0] = 1, rows[1] = used(gpu) - ours(gpu);
    rows[3] = getenv("FAKE_PID") ? atoi(getenv("FAKE_PID")) : getpid(), rows[4] = ours(gpu);
    return 0;
}
