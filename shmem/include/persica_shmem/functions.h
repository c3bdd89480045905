/* Written by `make header` from api.txt. Include <shmem.h> instead. */

SHMEM_API_ void SHMEM_NAME_(shmem_init)(void);
SHMEM_API_ int SHMEM_NAME_(shmem_init_thread)(int requested, int *provided);
SHMEM_API_ void SHMEM_NAME_(shmem_finalize)(void);
SHMEM_API_ SHMEM_NORETURN_ void SHMEM_NAME_(shmem_global_exit)(int status);
SHMEM_API_ int SHMEM_NAME_(shmem_my_pe)(void);
SHMEM_API_ int SHMEM_NAME_(shmem_n_pes)(void);
SHMEM_API_ int SHMEM_NAME_(shmem_pe_accessible)(int pe);
SHMEM_API_ int SHMEM_NAME_(shmem_addr_accessible)(const void *addr, int pe);
SHMEM_API_ void *SHMEM_NAME_(shmem_ptr)(const void *dest, int pe);
SHMEM_API_ void *SHMEM_NAME_(shmem_team_ptr)(shmem_team_t team, const void *dest, int pe);
SHMEM_API_ void SHMEM_NAME_(shmem_query_thread)(int *provided);
SHMEM_API_ void SHMEM_NAME_(shmem_info_get_version)(int *major, int *minor);
SHMEM_API_ void SHMEM_NAME_(shmem_info_get_name)(char *name);
SHMEM_API_ void SHMEM_NAME_(shmem_pcontrol)(int level, ...);
SHMEM_API_ void *SHMEM_NAME_(shmem_malloc)(size_t size);
SHMEM_API_ void *SHMEM_NAME_(shmem_malloc_with_hints)(size_t size, long hints);
SHMEM_API_ void *SHMEM_NAME_(shmem_calloc)(size_t count, size_t size);
SHMEM_API_ void *SHMEM_NAME_(shmem_align)(size_t alignment, size_t size);
SHMEM_API_ void *SHMEM_NAME_(shmem_realloc)(void *ptr, size_t size);
SHMEM_API_ void SHMEM_NAME_(shmem_free)(void *ptr);
SHMEM_API_ int SHMEM_NAME_(shmem_team_my_pe)(shmem_team_t team);
SHMEM_API_ int SHMEM_NAME_(shmem_team_n_pes)(shmem_team_t team);
SHMEM_API_ int SHMEM_NAME_(shmem_team_get_config)(shmem_team_t team, long config_mask, shmem_team_config_t *config);
SHMEM_API_ int SHMEM_NAME_(shmem_team_translate_pe)(shmem_team_t src_team, int src_pe, shmem_team_t dest_team);
SHMEM_API_ int SHMEM_NAME_(shmem_team_split_strided)(shmem_team_t parent_team, int start, int stride, int size, const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team);
SHMEM_API_ int SHMEM_NAME_(shmem_team_split_2d)(shmem_team_t parent_team, int xrange, const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team);
SHMEM_API_ void SHMEM_NAME_(shmem_team_destroy)(shmem_team_t team);
SHMEM_API_ int SHMEM_NAME_(shmem_ctx_create)(long options, shmem_ctx_t *ctx);
SHMEM_API_ int SHMEM_NAME_(shmem_team_create_ctx)(shmem_team_t team, long options, shmem_ctx_t *ctx);
SHMEM_API_ void SHMEM_NAME_(shmem_ctx_destroy)(shmem_ctx_t ctx);
SHMEM_API_ int SHMEM_NAME_(shmem_ctx_get_team)(shmem_ctx_t ctx, shmem_team_t *team);
SHMEM_API_ void SHMEM_NAME_(shmem_barrier_all)(void);
SHMEM_API_ void SHMEM_NAME_(shmem_sync_all)(void);
SHMEM_API_ int SHMEM_NAME_(shmem_team_sync)(shmem_team_t team);
SHMEM_API_ uint64_t SHMEM_NAME_(shmem_signal_fetch)(const uint64_t *sig_addr);
SHMEM_API_ uint64_t SHMEM_NAME_(shmem_signal_wait_until)(uint64_t *sig_addr, int cmp, uint64_t cmp_value);
SHMEM_API_ void SHMEM_NAME_(shmem_set_lock)(long *lock);
SHMEM_API_ int SHMEM_NAME_(shmem_test_lock)(long *lock);
SHMEM_API_ void SHMEM_NAME_(shmem_clear_lock)(long *lock);

SHMEM_API_ void SHMEM_NAME_(shmem_fence)(void);
SHMEM_API_ void SHMEM_NAME_(shmem_ctx_fence)(shmem_ctx_t ctx);
SHMEM_API_ void SHMEM_NAME_(shmem_quiet)(void);
SHMEM_API_ void SHMEM_NAME_(shmem_ctx_quiet)(shmem_ctx_t ctx);

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_p)(T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_p)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_g)(const T *source, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_g)(shmem_ctx_t ctx, const T *source, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_put)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_put)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_put_nbi)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_put_nbi)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_get)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_get)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_get_nbi)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_get_nbi)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_iput)(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_iput)(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_iget)(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_iget)(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_put_signal)(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_put_signal)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_put_signal_nbi)(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_put_signal_nbi)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe);
SHMEM_RMA_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_put##N)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_put##N)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_put##N##_nbi)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_put##N##_nbi)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_get##N)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_get##N)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_get##N##_nbi)(T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_get##N##_nbi)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_put##N##_signal)(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_put##N##_signal)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_put##N##_signal_nbi)(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_put##N##_signal_nbi)(shmem_ctx_t ctx, T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe);
SHMEM_UNTYPED_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_iput##N)(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_iput##N)(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_iget##N)(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_iget##N)(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe);
SHMEM_BITS_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_fetch)(const T *source, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch)(shmem_ctx_t ctx, const T *source, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_fetch_nbi)(T *fetch, const T *source, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_nbi)(shmem_ctx_t ctx, T *fetch, const T *source, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_set)(T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_set)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_swap)(T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_swap)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_swap_nbi)(T *fetch, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_swap_nbi)(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe);
SHMEM_EXTENDED_AMO_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_compare_swap)(T *dest, T cond, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_compare_swap)(shmem_ctx_t ctx, T *dest, T cond, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_compare_swap_nbi)(T *fetch, T *dest, T cond, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_compare_swap_nbi)(shmem_ctx_t ctx, T *fetch, T *dest, T cond, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_inc)(T *dest, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_inc)(shmem_ctx_t ctx, T *dest, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_fetch_inc)(T *dest, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_inc)(shmem_ctx_t ctx, T *dest, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_fetch_inc_nbi)(T *fetch, T *dest, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_inc_nbi)(shmem_ctx_t ctx, T *fetch, T *dest, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_add)(T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_add)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_fetch_add)(T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_add)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_fetch_add_nbi)(T *fetch, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_add_nbi)(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe);
SHMEM_AMO_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_and)(T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_and)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_fetch_and)(T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_and)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_fetch_and_nbi)(T *fetch, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_and_nbi)(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_or)(T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_or)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_fetch_or)(T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_or)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_fetch_or_nbi)(T *fetch, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_or_nbi)(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_xor)(T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_xor)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_atomic_fetch_xor)(T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_xor)(shmem_ctx_t ctx, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_atomic_fetch_xor_nbi)(T *fetch, T *dest, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_ctx_##N##_atomic_fetch_xor_nbi)(shmem_ctx_t ctx, T *fetch, T *dest, T value, int pe);
SHMEM_BITWISE_AMO_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_wait_until)(T *ivar, int cmp, T cmp_value); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_test)(T *ivar, int cmp, T cmp_value); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_wait_until_all)(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_wait_until_any)(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_wait_until_some)(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, T cmp_value); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_wait_until_all_vector)(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_wait_until_any_vector)(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_wait_until_some_vector)(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, const T *cmp_values); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_test_all)(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_test_any)(T *ivars, size_t nelems, const int *status, int cmp, T cmp_value); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_test_some)(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, T cmp_value); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_test_all_vector)(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_test_any_vector)(T *ivars, size_t nelems, const int *status, int cmp, const T *cmp_values); \
    SHMEM_API_ size_t SHMEM_NAME_(shmem_##N##_test_some_vector)(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, const T *cmp_values);
SHMEM_WAIT_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_broadcast)(shmem_team_t team, T *dest, const T *source, size_t nelems, int PE_root); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_collect)(shmem_team_t team, T *dest, const T *source, size_t nelems); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_fcollect)(shmem_team_t team, T *dest, const T *source, size_t nelems); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_alltoall)(shmem_team_t team, T *dest, const T *source, size_t nelems); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_alltoalls)(shmem_team_t team, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_max_reduce)(shmem_team_t team, T *dest, const T *source, size_t nreduce); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_min_reduce)(shmem_team_t team, T *dest, const T *source, size_t nreduce);
SHMEM_RMA_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_sum_reduce)(shmem_team_t team, T *dest, const T *source, size_t nreduce); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_prod_reduce)(shmem_team_t team, T *dest, const T *source, size_t nreduce);
SHMEM_NUMBER_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_and_reduce)(shmem_team_t team, T *dest, const T *source, size_t nreduce); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_or_reduce)(shmem_team_t team, T *dest, const T *source, size_t nreduce); \
    SHMEM_API_ int SHMEM_NAME_(shmem_##N##_xor_reduce)(shmem_team_t team, T *dest, const T *source, size_t nreduce);
SHMEM_BITWISE_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

SHMEM_API_ int SHMEM_NAME_(shmem_broadcastmem)(shmem_team_t team, void *dest, const void *source, size_t nelems, int PE_root);
SHMEM_API_ int SHMEM_NAME_(shmem_collectmem)(shmem_team_t team, void *dest, const void *source, size_t nelems);
SHMEM_API_ int SHMEM_NAME_(shmem_fcollectmem)(shmem_team_t team, void *dest, const void *source, size_t nelems);
SHMEM_API_ int SHMEM_NAME_(shmem_alltoallmem)(shmem_team_t team, void *dest, const void *source, size_t nelems);
SHMEM_API_ int SHMEM_NAME_(shmem_alltoallsmem)(shmem_team_t team, void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems);

SHMEM_API_ void SHMEM_NAME_(start_pes)(int npes);
SHMEM_API_ int SHMEM_NAME_(_my_pe)(void);
SHMEM_API_ int SHMEM_NAME_(_num_pes)(void);
SHMEM_API_ void *SHMEM_NAME_(shmalloc)(size_t size);
SHMEM_API_ void *SHMEM_NAME_(shmemalign)(size_t alignment, size_t size);
SHMEM_API_ void *SHMEM_NAME_(shrealloc)(void *ptr, size_t size);
SHMEM_API_ void SHMEM_NAME_(shfree)(void *ptr);
SHMEM_API_ void SHMEM_NAME_(shmem_barrier)(int PE_start, int logPE_stride, int PE_size, long *pSync);
SHMEM_API_ void SHMEM_NAME_(shmem_sync)(int PE_start, int logPE_stride, int PE_size, long *pSync);
SHMEM_API_ void SHMEM_NAME_(shmem_wait)(long *ivar, long cmp_value);

#ifndef __cplusplus
SHMEM_API_ void SHMEM_NAME_(shmem_wait_until)(long *ivar, int cmp, long cmp_value);
SHMEM_API_ long SHMEM_NAME_(shmem_swap)(long *dest, long value, int pe);
#endif

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_wait)(T *ivar, T cmp_value); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_and_to_all)(T *dest, const T *source, int nreduce, int PE_start, int logPE_stride, int PE_size, T *pWrk, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_or_to_all)(T *dest, const T *source, int nreduce, int PE_start, int logPE_stride, int PE_size, T *pWrk, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_xor_to_all)(T *dest, const T *source, int nreduce, int PE_start, int logPE_stride, int PE_size, T *pWrk, long *pSync);
SHMEM_OLD_INTEGER_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_max_to_all)(T *dest, const T *source, int nreduce, int PE_start, int logPE_stride, int PE_size, T *pWrk, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_min_to_all)(T *dest, const T *source, int nreduce, int PE_start, int logPE_stride, int PE_size, T *pWrk, long *pSync);
SHMEM_OLD_REAL_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_sum_to_all)(T *dest, const T *source, int nreduce, int PE_start, int logPE_stride, int PE_size, T *pWrk, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_prod_to_all)(T *dest, const T *source, int nreduce, int PE_start, int logPE_stride, int PE_size, T *pWrk, long *pSync);
SHMEM_OLD_NUMBER_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ void SHMEM_NAME_(shmem_broadcast##N)(T *dest, const T *source, size_t nelems, int PE_root, int PE_start, int logPE_stride, int PE_size, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_collect##N)(T *dest, const T *source, size_t nelems, int PE_start, int logPE_stride, int PE_size, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_fcollect##N)(T *dest, const T *source, size_t nelems, int PE_start, int logPE_stride, int PE_size, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_alltoall##N)(T *dest, const T *source, size_t nelems, int PE_start, int logPE_stride, int PE_size, long *pSync); \
    SHMEM_API_ void SHMEM_NAME_(shmem_alltoalls##N)(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int PE_start, int logPE_stride, int PE_size, long *pSync);
SHMEM_WORDS_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_fetch)(const T *source, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_set)(T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_swap)(T *dest, T value, int pe);
SHMEM_EXTENDED_AMO_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_

#define SHMEM_EACH_(T, N, a_, b_) \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_cswap)(T *dest, T cond, T value, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_inc)(T *dest, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_finc)(T *dest, int pe); \
    SHMEM_API_ void SHMEM_NAME_(shmem_##N##_add)(T *dest, T value, int pe); \
    SHMEM_API_ T SHMEM_NAME_(shmem_##N##_fadd)(T *dest, T value, int pe);
SHMEM_AMO_TYPES_(SHMEM_EACH_, 0, 0)
#undef SHMEM_EACH_
