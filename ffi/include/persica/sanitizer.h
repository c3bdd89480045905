/* ThreadSanitizer sees Persica's calls to the C library but not its locks, and would report them all as races. It takes
 * its built-in suppressions only from the executable, so they come with the headers.
 *
 * A program that has a __tsan_default_suppressions of its own defines PERSICA_NO_TSAN_SUPPRESSIONS, and adds these. */
#ifndef PERSICA_SANITIZER_H
#define PERSICA_SANITIZER_H

#if defined(__SANITIZE_THREAD__)
#define PERSICA_UNDER_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define PERSICA_UNDER_TSAN
#endif
#endif

#if defined(PERSICA_UNDER_TSAN) && !defined(PERSICA_NO_TSAN_SUPPRESSIONS)
#ifdef __cplusplus
extern "C" {
#endif
__attribute__((weak, visibility("default"), no_sanitize_thread)) const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void) { return "called_from_lib:libpersica.so\ncalled_from_lib:libshmem.so\n"; }
#ifdef __cplusplus
}
#endif
#endif

#endif
