/* Qt imports Windows' ICU, which Wine 8 lacks. It needs ICU only for legacy text encodings, so
 * this library has no converters. Wine accepts imports that are missing until they are called. */
__declspec(dllexport) int ucnv_countAvailable(void) { return 0; }
