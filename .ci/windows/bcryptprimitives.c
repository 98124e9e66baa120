/* Rust's standard library, and so pydantic, imports ProcessPrng. Wine 8 lacks it. */
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T byte_count) {
    return RtlGenRandom(buffer, (ULONG)byte_count);
}
