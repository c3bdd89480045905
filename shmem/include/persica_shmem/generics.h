/* Written by `make header` from api.txt. Include <shmem.h> instead. */

#ifdef __cplusplus

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ void shmem_p(T *dest, T value, int pe) { return shmem_##N##_p(dest, value, pe); } \
    inline SHMEM_API_ void shmem_p(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_p(ctx, dest, value, pe); } \
    inline SHMEM_API_ T shmem_g(const T *source, int pe) { return shmem_##N##_g(source, pe); } \
    inline SHMEM_API_ T shmem_g(shmem_ctx_t ctx, const T *source, int pe) { return shmem_ctx_##N##_g(ctx, source, pe); } \
    inline SHMEM_API_ void shmem_put(T *dest, const T *source, size_t nelems, int pe) { return shmem_##N##_put(dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_put(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe) { return shmem_ctx_##N##_put(ctx, dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_put_nbi(T *dest, const T *source, size_t nelems, int pe) { return shmem_##N##_put_nbi(dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_put_nbi(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe) { return shmem_ctx_##N##_put_nbi(ctx, dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_get(T *dest, const T *source, size_t nelems, int pe) { return shmem_##N##_get(dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_get(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe) { return shmem_ctx_##N##_get(ctx, dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_get_nbi(T *dest, const T *source, size_t nelems, int pe) { return shmem_##N##_get_nbi(dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_get_nbi(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe) { return shmem_ctx_##N##_get_nbi(ctx, dest, source, nelems, pe); } \
    inline SHMEM_API_ void shmem_iput(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe) { return shmem_##N##_iput(dest, source, dst, sst, nelems, pe); } \
    inline SHMEM_API_ void shmem_iput(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe) { return shmem_ctx_##N##_iput(ctx, dest, source, dst, sst, nelems, pe); } \
    inline SHMEM_API_ void shmem_iget(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe) { return shmem_##N##_iget(dest, source, dst, sst, nelems, pe); } \
    inline SHMEM_API_ void shmem_iget(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe) { return shmem_ctx_##N##_iget(ctx, dest, source, dst, sst, nelems, pe); } \
    inline SHMEM_API_ void shmem_put_signal(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) { return shmem_##N##_put_signal(dest, source, nelems, sig_addr, signal, sig_op, pe); } \
    inline SHMEM_API_ void shmem_put_signal(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) { return shmem_ctx_##N##_put_signal(ctx, dest, source, nelems, sig_addr, signal, sig_op, pe); } \
    inline SHMEM_API_ void shmem_put_signal_nbi(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) { return shmem_##N##_put_signal_nbi(dest, source, nelems, sig_addr, signal, sig_op, pe); } \
    inline SHMEM_API_ void shmem_put_signal_nbi(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) { return shmem_ctx_##N##_put_signal_nbi(ctx, dest, source, nelems, sig_addr, signal, sig_op, pe); }
SHMEM_RMA_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ T shmem_atomic_fetch(const T *source, int pe) { return shmem_##N##_atomic_fetch(source, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch(shmem_ctx_t ctx, const T *source, int pe) { return shmem_ctx_##N##_atomic_fetch(ctx, source, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_nbi(T *fetch, const T *source, int pe) { return shmem_##N##_atomic_fetch_nbi(fetch, source, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_nbi(shmem_ctx_t ctx, T *fetch, const T *source, int pe) { return shmem_ctx_##N##_atomic_fetch_nbi(ctx, fetch, source, pe); } \
    inline SHMEM_API_ void shmem_atomic_set(T *dest, T value, int pe) { return shmem_##N##_atomic_set(dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_set(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_set(ctx, dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_swap(T *dest, T value, int pe) { return shmem_##N##_atomic_swap(dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_swap(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_swap(ctx, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_swap_nbi(T *fetch, T *dest, T value, int pe) { return shmem_##N##_atomic_swap_nbi(fetch, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_swap_nbi(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_swap_nbi(ctx, fetch, dest, value, pe); }
SHMEM_EXTENDED_AMO_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ T shmem_atomic_compare_swap(T *dest, T cond, T value, int pe) { return shmem_##N##_atomic_compare_swap(dest, cond, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_compare_swap(shmem_ctx_t ctx, T *dest, T cond, T value, int pe) { return shmem_ctx_##N##_atomic_compare_swap(ctx, dest, cond, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_compare_swap_nbi(T *fetch, T *dest, T cond, T value, int pe) { return shmem_##N##_atomic_compare_swap_nbi(fetch, dest, cond, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_compare_swap_nbi(shmem_ctx_t ctx, T *fetch, T *dest, T cond, T value, int pe) { return shmem_ctx_##N##_atomic_compare_swap_nbi(ctx, fetch, dest, cond, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_inc(T *dest, int pe) { return shmem_##N##_atomic_inc(dest, pe); } \
    inline SHMEM_API_ void shmem_atomic_inc(shmem_ctx_t ctx, T *dest, int pe) { return shmem_ctx_##N##_atomic_inc(ctx, dest, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_inc(T *dest, int pe) { return shmem_##N##_atomic_fetch_inc(dest, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_inc(shmem_ctx_t ctx, T *dest, int pe) { return shmem_ctx_##N##_atomic_fetch_inc(ctx, dest, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_inc_nbi(T *fetch, T *dest, int pe) { return shmem_##N##_atomic_fetch_inc_nbi(fetch, dest, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_inc_nbi(shmem_ctx_t ctx, T *fetch, T *dest, int pe) { return shmem_ctx_##N##_atomic_fetch_inc_nbi(ctx, fetch, dest, pe); } \
    inline SHMEM_API_ void shmem_atomic_add(T *dest, T value, int pe) { return shmem_##N##_atomic_add(dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_add(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_add(ctx, dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_add(T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_add(dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_add(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_add(ctx, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_add_nbi(T *fetch, T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_add_nbi(fetch, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_add_nbi(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_add_nbi(ctx, fetch, dest, value, pe); }
SHMEM_AMO_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ void shmem_atomic_and(T *dest, T value, int pe) { return shmem_##N##_atomic_and(dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_and(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_and(ctx, dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_and(T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_and(dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_and(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_and(ctx, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_and_nbi(T *fetch, T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_and_nbi(fetch, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_and_nbi(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_and_nbi(ctx, fetch, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_or(T *dest, T value, int pe) { return shmem_##N##_atomic_or(dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_or(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_or(ctx, dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_or(T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_or(dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_or(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_or(ctx, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_or_nbi(T *fetch, T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_or_nbi(fetch, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_or_nbi(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_or_nbi(ctx, fetch, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_xor(T *dest, T value, int pe) { return shmem_##N##_atomic_xor(dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_xor(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_xor(ctx, dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_xor(T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_xor(dest, value, pe); } \
    inline SHMEM_API_ T shmem_atomic_fetch_xor(shmem_ctx_t ctx, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_xor(ctx, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_xor_nbi(T *fetch, T *dest, T value, int pe) { return shmem_##N##_atomic_fetch_xor_nbi(fetch, dest, value, pe); } \
    inline SHMEM_API_ void shmem_atomic_fetch_xor_nbi(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe) { return shmem_ctx_##N##_atomic_fetch_xor_nbi(ctx, fetch, dest, value, pe); }
SHMEM_BITWISE_AMO_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ void shmem_wait_until(T *ivar, int cmp, T cmp_value) { return shmem_##N##_wait_until(ivar, cmp, cmp_value); } \
    inline SHMEM_API_ int shmem_test(T *ivar, int cmp, T cmp_value) { return shmem_##N##_test(ivar, cmp, cmp_value); } \
    inline SHMEM_API_ void shmem_wait_until_all(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value) { return shmem_##N##_wait_until_all(ivars, nelems, status, cmp, cmp_value); } \
    inline SHMEM_API_ size_t shmem_wait_until_any(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value) { return shmem_##N##_wait_until_any(ivars, nelems, status, cmp, cmp_value); } \
    inline SHMEM_API_ size_t shmem_wait_until_some(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, T cmp_value) { return shmem_##N##_wait_until_some(ivars, nelems, indices, status, cmp, cmp_value); } \
    inline SHMEM_API_ void shmem_wait_until_all_vector(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values) { return shmem_##N##_wait_until_all_vector(ivars, nelems, status, cmp, cmp_values); } \
    inline SHMEM_API_ size_t shmem_wait_until_any_vector(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values) { return shmem_##N##_wait_until_any_vector(ivars, nelems, status, cmp, cmp_values); } \
    inline SHMEM_API_ size_t shmem_wait_until_some_vector(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, const T *cmp_values) { return shmem_##N##_wait_until_some_vector(ivars, nelems, indices, status, cmp, cmp_values); } \
    inline SHMEM_API_ int shmem_test_all(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value) { return shmem_##N##_test_all(ivars, nelems, status, cmp, cmp_value); } \
    inline SHMEM_API_ size_t shmem_test_any(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value) { return shmem_##N##_test_any(ivars, nelems, status, cmp, cmp_value); } \
    inline SHMEM_API_ size_t shmem_test_some(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, T cmp_value) { return shmem_##N##_test_some(ivars, nelems, indices, status, cmp, cmp_value); } \
    inline SHMEM_API_ int shmem_test_all_vector(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values) { return shmem_##N##_test_all_vector(ivars, nelems, status, cmp, cmp_values); } \
    inline SHMEM_API_ size_t shmem_test_any_vector(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values) { return shmem_##N##_test_any_vector(ivars, nelems, status, cmp, cmp_values); } \
    inline SHMEM_API_ size_t shmem_test_some_vector(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, const T *cmp_values) { return shmem_##N##_test_some_vector(ivars, nelems, indices, status, cmp, cmp_values); }
SHMEM_WAIT_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ int shmem_broadcast(shmem_team_t team, T *dest, const T *source, size_t nelems, int PE_root) { return shmem_##N##_broadcast(team, dest, source, nelems, PE_root); } \
    inline SHMEM_API_ int shmem_collect(shmem_team_t team, T *dest, const T *source, size_t nelems) { return shmem_##N##_collect(team, dest, source, nelems); } \
    inline SHMEM_API_ int shmem_fcollect(shmem_team_t team, T *dest, const T *source, size_t nelems) { return shmem_##N##_fcollect(team, dest, source, nelems); } \
    inline SHMEM_API_ int shmem_alltoall(shmem_team_t team, T *dest, const T *source, size_t nelems) { return shmem_##N##_alltoall(team, dest, source, nelems); } \
    inline SHMEM_API_ int shmem_alltoalls(shmem_team_t team, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems) { return shmem_##N##_alltoalls(team, dest, source, dst, sst, nelems); } \
    inline SHMEM_API_ int shmem_max_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce) { return shmem_##N##_max_reduce(team, dest, source, nreduce); } \
    inline SHMEM_API_ int shmem_min_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce) { return shmem_##N##_min_reduce(team, dest, source, nreduce); }
SHMEM_RMA_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ int shmem_sum_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce) { return shmem_##N##_sum_reduce(team, dest, source, nreduce); } \
    inline SHMEM_API_ int shmem_prod_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce) { return shmem_##N##_prod_reduce(team, dest, source, nreduce); }
SHMEM_NUMBER_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ int shmem_and_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce) { return shmem_##N##_and_reduce(team, dest, source, nreduce); } \
    inline SHMEM_API_ int shmem_or_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce) { return shmem_##N##_or_reduce(team, dest, source, nreduce); } \
    inline SHMEM_API_ int shmem_xor_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce) { return shmem_##N##_xor_reduce(team, dest, source, nreduce); }
SHMEM_BITWISE_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ T shmem_fetch(const T *source, int pe) { return shmem_##N##_fetch(source, pe); } \
    inline SHMEM_API_ void shmem_set(T *dest, T value, int pe) { return shmem_##N##_set(dest, value, pe); } \
    inline SHMEM_API_ T shmem_swap(T *dest, T value, int pe) { return shmem_##N##_swap(dest, value, pe); }
SHMEM_EXTENDED_AMO_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    inline SHMEM_API_ T shmem_cswap(T *dest, T cond, T value, int pe) { return shmem_##N##_cswap(dest, cond, value, pe); } \
    inline SHMEM_API_ void shmem_inc(T *dest, int pe) { return shmem_##N##_inc(dest, pe); } \
    inline SHMEM_API_ T shmem_finc(T *dest, int pe) { return shmem_##N##_finc(dest, pe); } \
    inline SHMEM_API_ void shmem_add(T *dest, T value, int pe) { return shmem_##N##_add(dest, value, pe); } \
    inline SHMEM_API_ T shmem_fadd(T *dest, T value, int pe) { return shmem_##N##_fadd(dest, value, pe); }
SHMEM_AMO_DISTINCT_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#else

#define shmem_p(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _p, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_g(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _g, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_put(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _put, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_put_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _put_nbi, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_get(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _get, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_get_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _get_nbi, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_iput(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _iput, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_iget(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _iget, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_put_signal(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _put_signal, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_put_signal_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_RMA_DISTINCT_, _put_signal_nbi, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_atomic_fetch(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _atomic_fetch, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _atomic_fetch_nbi, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_set(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _atomic_set, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_swap(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _atomic_swap, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_swap_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _atomic_swap_nbi, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_atomic_compare_swap(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_compare_swap, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_compare_swap_nbi, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_inc(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_inc, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_inc(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_fetch_inc, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_fetch_inc_nbi, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_add(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_add, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_add(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_fetch_add, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_AMO_DISTINCT_, _atomic_fetch_add_nbi, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_atomic_and(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_and, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_and(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_fetch_and, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_fetch_and_nbi, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_or(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_or, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_or(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_fetch_or, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_fetch_or_nbi, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_xor(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_xor, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_xor(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_fetch_xor, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) SHMEM_BY_CTX_OR_FIRST_(SHMEM_BITWISE_AMO_DISTINCT_, _atomic_fetch_xor_nbi, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_wait_until(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _wait_until, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_test(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _test, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_wait_until_all(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _wait_until_all, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_wait_until_any(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _wait_until_any, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_wait_until_some(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _wait_until_some, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_wait_until_all_vector(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _wait_until_all_vector, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_wait_until_any_vector(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _wait_until_any_vector, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_wait_until_some_vector(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _wait_until_some_vector, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_test_all(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _test_all, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_test_any(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _test_any, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_test_some(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _test_some, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_test_all_vector(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _test_all_vector, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_test_any_vector(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _test_any_vector, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_test_some_vector(...) SHMEM_BY_FIRST_(SHMEM_WAIT_DISTINCT_, _test_some_vector, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_broadcast(...) SHMEM_BY_SECOND_(SHMEM_RMA_DISTINCT_, _broadcast, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_collect(...) SHMEM_BY_SECOND_(SHMEM_RMA_DISTINCT_, _collect, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_fcollect(...) SHMEM_BY_SECOND_(SHMEM_RMA_DISTINCT_, _fcollect, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_alltoall(...) SHMEM_BY_SECOND_(SHMEM_RMA_DISTINCT_, _alltoall, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_alltoalls(...) SHMEM_BY_SECOND_(SHMEM_RMA_DISTINCT_, _alltoalls, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_max_reduce(...) SHMEM_BY_SECOND_(SHMEM_RMA_DISTINCT_, _max_reduce, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_min_reduce(...) SHMEM_BY_SECOND_(SHMEM_RMA_DISTINCT_, _min_reduce, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_sum_reduce(...) SHMEM_BY_SECOND_(SHMEM_NUMBER_DISTINCT_, _sum_reduce, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_prod_reduce(...) SHMEM_BY_SECOND_(SHMEM_NUMBER_DISTINCT_, _prod_reduce, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_and_reduce(...) SHMEM_BY_SECOND_(SHMEM_BITWISE_DISTINCT_, _and_reduce, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_or_reduce(...) SHMEM_BY_SECOND_(SHMEM_BITWISE_DISTINCT_, _or_reduce, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_xor_reduce(...) SHMEM_BY_SECOND_(SHMEM_BITWISE_DISTINCT_, _xor_reduce, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_fetch(...) SHMEM_BY_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _fetch, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_set(...) SHMEM_BY_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _set, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_swap(...) SHMEM_BY_FIRST_(SHMEM_EXTENDED_AMO_DISTINCT_, _swap, __VA_ARGS__, 0)(__VA_ARGS__)

#define shmem_cswap(...) SHMEM_BY_FIRST_(SHMEM_AMO_DISTINCT_, _cswap, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_inc(...) SHMEM_BY_FIRST_(SHMEM_AMO_DISTINCT_, _inc, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_finc(...) SHMEM_BY_FIRST_(SHMEM_AMO_DISTINCT_, _finc, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_add(...) SHMEM_BY_FIRST_(SHMEM_AMO_DISTINCT_, _add, __VA_ARGS__, 0)(__VA_ARGS__)
#define shmem_fadd(...) SHMEM_BY_FIRST_(SHMEM_AMO_DISTINCT_, _fadd, __VA_ARGS__, 0)(__VA_ARGS__)

#endif
