// A stand-in for libcuda that describes an H100 and runs nothing. In the working directory, it
// saves each module's PTX, and adds a line to launches.txt for each kernel that is launched.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_THREADS = 2, SMS = 16, MAJOR = 75, SHARED = 97, SM_BLOCKS = 106, POOLS = 115 };
static const int H100[256] = {
    [BLOCK_THREADS] = 1024, [SMS] = 132, [MAJOR] = 9, [SHARED] = 227 << 10, [SM_BLOCKS] = 32,
    [POOLS] = 1};
static long modules;

int cuModuleLoadDataEx(long *module, const char *ptx) {
  char name[32];
  sprintf(name, "%ld.ptx", *module = ++modules);
  FILE *file = fopen(name, "w");
  fputs(ptx, file);
  return fclose(file);
}

int cuModuleGetFunction(char **function, long module, const char *name) {
  sprintf(*function = malloc(strlen(name) + 32), "%ld.ptx %s", module, name);
  return 0;
}

int cuLaunchKernel(char *function, int blocks, int rows, int layers, int threads) {
  FILE *file = fopen("launches.txt", "a");
  fprintf(file, "%s %d %d\n", function, blocks, threads);
  return fclose(file);
}

#define ANSWER(name, parameters, effect) int name parameters { effect; return 0; }
ANSWER(cuDriverGetVersion, (int *version), *version = 13000)
ANSWER(cuDeviceGetCount, (int *count), *count = 1)
ANSWER(cuDeviceGetName, (char *name), strcpy(name, "stand-in"))
ANSWER(cuDeviceGetAttribute, (int *value, unsigned char which), *value = H100[which])
ANSWER(cuDevicePrimaryCtxRetain, (long *context), *context = 1)
ANSWER(cuCtxGetCurrent, (long *context), *context = 1)
ANSWER(cuMemGetInfo_v2, (size_t *spare, size_t *total), *spare = *total = 1ul << 33)
ANSWER(cuMemAlloc_v2, (void **memory, size_t size), *memory = calloc(1, size + 1))
ANSWER(cuMemAllocAsync, (void **memory, size_t size), cuMemAlloc_v2(memory, size))
ANSWER(cuMemAllocManaged, (void **memory, size_t size), cuMemAlloc_v2(memory, size))
ANSWER(cuMemcpyDtoH_v2, (void *host, void *device, size_t size), memset(host, 0, size))
ANSWER(cuPointerGetAttribute, (int *kind), *kind = 2)  // every pointer is the device's

#define IGNORE(name) ANSWER(cu##name, (), )
IGNORE(Init) IGNORE(GetErrorName) IGNORE(GetErrorString) IGNORE(DeviceGet)
IGNORE(DeviceGetDefaultMemPool) IGNORE(CtxCreate_v2) IGNORE(CtxSetCurrent) IGNORE(CtxSetLimit)
IGNORE(StreamCreate) IGNORE(StreamSynchronize) IGNORE(MemPoolSetAttribute) IGNORE(MemAdvise)
IGNORE(MemFree_v2) IGNORE(MemFreeAsync) IGNORE(MemsetD8_v2) IGNORE(MemsetD32_v2)
IGNORE(MemcpyHtoD_v2) IGNORE(MemcpyDtoD_v2) IGNORE(MemcpyHtoDAsync_v2) IGNORE(MemcpyDtoHAsync_v2)
IGNORE(FuncGetAttribute) IGNORE(FuncSetAttribute) IGNORE(OccupancyMaxActiveBlocksPerMultiprocessor)
IGNORE(EventCreate) IGNORE(EventDestroy) IGNORE(EventRecord) IGNORE(EventSynchronize)
IGNORE(EventElapsedTime) IGNORE(ImportExternalMemory) IGNORE(ExternalMemoryGetMappedBuffer)
IGNORE(ExternalMemoryGetMappedMipmappedArray) IGNORE(MipmappedArrayGetLevel)
IGNORE(SurfObjectCreate) IGNORE(ImportExternalSemaphore) IGNORE(SignalExternalSemaphoresAsync)
IGNORE(WaitExternalSemaphoresAsync)
