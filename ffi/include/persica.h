// Persica: one-sided communication between GPUs, over RDMA, TCP and shared memory. For C99 and C++11.
// cbindgen writes this file from the persica-ffi crate. Edit that, and run `make header`.
//
// Errors. A call returns PERSICA_OK or a code, and persica_error_message() then says more. One that is refused
// for its arguments has moved no byte. A call that returns a property gives -1 for an int, and otherwise zero,
// if its object is null, and records that as a failure too.
//
// Pointers. A null pointer is an error, unless the call says otherwise or its array is empty. Any other points
// to a live object, or to as many items as its length says. A call has finished with its arguments when it
// returns, except for the memory of regions.
//
// Objects. A call that makes one sets its output to null if it fails. Each has a persica_*_destroy, which takes
// null too, and they may be destroyed in any order. Places, entries and twins are plain values that only name
// objects. Those must be alive when a call is given the value, and when a stream or kernel gets to it.
//
// Order. Each call says how it is ordered, if at all. Every rank makes a job's collective calls in the same
// order. They wait for the other ranks, and complete no operation.
//
// Threads. "Any" means from any thread, at the same time as other such calls. "Alone on x" means from any
// thread, while no other call uses x. No call is safe in a signal handler.
//
// Fork. In a child, calls on its parent's objects give PERSICA_ERROR_INVALID or do nothing, and so does destroying
// them.
//
// Growth. A struct that starts with `size` may gain fields, for which zero will mean what it does today. So a
// program keeps working with later libraries, and its source with later headers if it starts such a struct from
// the functions at the end of this file.
#ifndef PERSICA_H
#define PERSICA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "persica/sanitizer.h"
#include "persica_twins.h"

struct CUstream_st;

// The release of this header: 10000 times the major number, plus 100 times the minor, plus the patch.
#define PERSICA_VERSION 100

// A timeout that never passes.
#define PERSICA_FOREVER 18446744073709551615ull

// The most entries in one chain.
#define PERSICA_CHAIN_MAX_ENTRIES (1 << 20)

// The most bytes in a message.
#define PERSICA_MAX_MESSAGE_LEN 65536

// How a call ended. A later release may add codes. `persica_error_message` has the details.
enum persica_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // It succeeded.
    PERSICA_OK = 0,
    // A pointer is null, a value is unknown, or the arguments do not go together.
    PERSICA_ERROR_INVALID = 1,
    // A range does not lie inside its region.
    PERSICA_ERROR_OUT_OF_RANGE = 2,
    // The word of a signal or an atomic is not aligned.
    PERSICA_ERROR_MISALIGNED = 3,
    // A block overlaps itself, or a chain writes a byte twice with no fence between.
    PERSICA_ERROR_WRITTEN_TWICE = 4,
    // An entry of a chain cannot be carried out. See `persica_error_entry` and `persica_error_cause`.
    PERSICA_ERROR_BAD_ENTRY = 5,
    // The job has no such rank.
    PERSICA_ERROR_NO_SUCH_RANK = 6,
    // A set of signals has no such index.
    PERSICA_ERROR_NO_SUCH_SIGNAL = 7,
    // The handle's region was destroyed by its owner.
    PERSICA_ERROR_STALE_HANDLE = 8,
    // The bytes are not a handle of this job.
    PERSICA_ERROR_BAD_HANDLE = 9,
    // A handle, an id, a peer or a field of a struct comes from another release.
    PERSICA_ERROR_VERSION = 10,
    // A rank or peer has died, fallen silent or been cut off, or a peer has closed. See `persica_error_rank`.
    PERSICA_ERROR_PEER_LOST = 11,
    // A rank has left the job in good order. See `persica_error_rank`.
    PERSICA_ERROR_PEER_LEFT = 12,
    // A wait reached its limit. The work goes on, and its buffers are still in use.
    PERSICA_ERROR_TIMED_OUT = 13,
    // A direct path was demanded, and there is none.
    PERSICA_ERROR_NO_DIRECT_PATH = 14,
    // There is no driver, or no such GPU.
    PERSICA_ERROR_NO_GPU = 15,
    // A setting has a name or value that cannot be used.
    PERSICA_ERROR_SETTING = 16,
    // The ranks could not form a job.
    PERSICA_ERROR_JOIN = 17,
    // The operating system, the NIC or the GPU refused or failed.
    PERSICA_ERROR_SYSTEM = 18,
    // A bug in Persica. Do nothing more with the job but destroy its objects.
    PERSICA_ERROR_INTERNAL = 19,
    // The ranks of a collective call do not agree on the call or its arguments.
    PERSICA_ERROR_MISMATCH = 20,
    // A heap has no room for an allocation.
    PERSICA_ERROR_HEAP_FULL = 21,
    // A rank has ended the job. See `persica_error_rank` and `persica_error_end_status`.
    PERSICA_ERROR_ENDED = 22,
    // A peer has as much work outstanding as it may. Nothing was posted.
    PERSICA_ERROR_BUSY = 23,
    // The request was cancelled.
    PERSICA_ERROR_CANCELLED = 24,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_status persica_status;
#else
typedef int32_t persica_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The kinds of memory.
enum persica_memory_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // The host's.
    PERSICA_MEMORY_HOST = 0,
    // A GPU's.
    PERSICA_MEMORY_GPU = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_memory_kind persica_memory_kind;
#else
typedef int32_t persica_memory_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A way for bytes to travel between two ranks. A later release may add more.
enum persica_transport
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Shared memory, between ranks of one host.
    PERSICA_TRANSPORT_SHM = 0,
    // RDMA on InfiniBand or RoCE.
    PERSICA_TRANSPORT_VERBS = 1,
    // TCP sockets.
    PERSICA_TRANSPORT_TCP = 2,
    // A provider of libfabric, such as that of AWS's EFA or of Slingshot.
    PERSICA_TRANSPORT_LIBFABRIC = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_transport persica_transport;
#else
typedef int32_t persica_transport;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What moves the bytes. A later release may add more.
enum persica_mechanism
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // This rank's own loads and stores, on a mapping of the peer's memory.
    PERSICA_MECHANISM_SHARED_MEMORY = 0,
    // This rank's GPU, on a mapping of the peer's GPU memory.
    PERSICA_MECHANISM_CUDA_IPC = 1,
    // The NICs, straight between the two regions. With GPU memory, this is GPUDirect RDMA.
    PERSICA_MECHANISM_RDMA = 2,
    // The two ranks' runtimes, between regions of host memory.
    PERSICA_MECHANISM_RELAYED = 3,
    // At least one side's GPU memory passes through pinned host memory.
    PERSICA_MECHANISM_STAGED = 4,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_mechanism persica_mechanism;
#else
typedef int32_t persica_mechanism;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The ways to change a signal.
enum persica_update_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Stores the value.
    PERSICA_UPDATE_SET = 0,
    // Adds the value, wrapping around. Additions from any ranks on any paths are atomic.
    PERSICA_UPDATE_ADD = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_update_kind persica_update_kind;
#else
typedef int32_t persica_update_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What an atomic does to its word.
enum persica_atomic_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Leaves it as it is.
    PERSICA_ATOMIC_FETCH = 0,
    // Stores the value. When it fetches, this is a swap.
    PERSICA_ATOMIC_SET = 1,
    // Stores the value if the word is as expected.
    PERSICA_ATOMIC_COMPARE_SWAP = 2,
    // Adds the value, wrapping around.
    PERSICA_ATOMIC_ADD = 3,
    // Takes the bitwise and.
    PERSICA_ATOMIC_AND = 4,
    // Takes the bitwise or.
    PERSICA_ATOMIC_OR = 5,
    // Takes the bitwise exclusive or.
    PERSICA_ATOMIC_XOR = 6,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_atomic_kind persica_atomic_kind;
#else
typedef int32_t persica_atomic_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The ways to compare a signal with a value, without sign.
enum persica_until_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // The signal is the value or more.
    PERSICA_UNTIL_AT_LEAST = 0,
    // The signal is the value or less.
    PERSICA_UNTIL_AT_MOST = 1,
    // The signal is the value.
    PERSICA_UNTIL_EQUAL = 2,
    // The signal is any other value.
    PERSICA_UNTIL_NOT_EQUAL = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_until_kind persica_until_kind;
#else
typedef int32_t persica_until_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What an entry of a chain does.
enum persica_entry_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Copies the local block to the remote one.
    PERSICA_ENTRY_PUT = 0,
    // Copies the remote block to the local one.
    PERSICA_ENTRY_GET = 1,
    // Updates the remote signal, once the chain's earlier puts to its rank are in place.
    PERSICA_ENTRY_SIGNAL = 2,
    // Makes later puts and signals to each rank land after the earlier ones to that rank. In a chain with gets,
    // everything before it completes first.
    PERSICA_ENTRY_FENCE = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_entry_kind persica_entry_kind;
#else
typedef int32_t persica_entry_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The types that a reduction knows.
enum persica_element
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // `int8_t`.
    PERSICA_ELEMENT_INT8 = 0,
    // `int16_t`.
    PERSICA_ELEMENT_INT16 = 1,
    // `int32_t`.
    PERSICA_ELEMENT_INT32 = 2,
    // `int64_t`.
    PERSICA_ELEMENT_INT64 = 3,
    // `uint8_t`.
    PERSICA_ELEMENT_UINT8 = 4,
    // `uint16_t`.
    PERSICA_ELEMENT_UINT16 = 5,
    // `uint32_t`.
    PERSICA_ELEMENT_UINT32 = 6,
    // `uint64_t`.
    PERSICA_ELEMENT_UINT64 = 7,
    // `float`.
    PERSICA_ELEMENT_FLOAT = 8,
    // `double`.
    PERSICA_ELEMENT_DOUBLE = 9,
    // IEEE half precision. All members' are combined as `float`, and rounded once.
    PERSICA_ELEMENT_FLOAT16 = 16,
    // bfloat16, which is combined in the same way.
    PERSICA_ELEMENT_BFLOAT16 = 17,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_element persica_element;
#else
typedef int32_t persica_element;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a reduction computes. Integers wrap around, and a NaN makes a minimum or maximum NaN.
enum persica_operator
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // The sum.
    PERSICA_OPERATOR_SUM = 0,
    // The product.
    PERSICA_OPERATOR_PRODUCT = 1,
    // The least.
    PERSICA_OPERATOR_MIN = 2,
    // The greatest.
    PERSICA_OPERATOR_MAX = 3,
    // The bits that all have. For integers only.
    PERSICA_OPERATOR_AND = 4,
    // The bits that any has. For integers only.
    PERSICA_OPERATOR_OR = 5,
    // The bits that an odd number have. For integers only.
    PERSICA_OPERATOR_XOR = 6,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_operator persica_operator;
#else
typedef int32_t persica_operator;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The collective calls. A member's part has `count` elements, unless the call has lists.
enum persica_collective_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Ends once every member has come to it.
    PERSICA_COLLECTIVE_BARRIER = 0,
    // Copies the root's `into` to that of all others.
    PERSICA_COLLECTIVE_BROADCAST = 1,
    // Sets `into` to the combination of all members' `from`. The two may be the same.
    PERSICA_COLLECTIVE_ALLREDUCE = 2,
    // An allreduce whose result only the root gets.
    PERSICA_COLLECTIVE_REDUCE = 3,
    // Sets `into` to this member's part of the combination of all members' `from`, which has a part for each. `into`
    // may be its own part of `from`. It takes `from_counts`, which all members give alike.
    PERSICA_COLLECTIVE_REDUCE_SCATTER = 4,
    // Fills `into` with every member's `from`, which may be its own part of `into`. It takes `into_counts`, which all
    // members give alike.
    PERSICA_COLLECTIVE_ALLGATHER = 5,
    // Sends each member a part of `from`, and fills `into` with a part from each. It takes both lists or neither.
    PERSICA_COLLECTIVE_ALL_TO_ALL = 6,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_collective_kind persica_collective_kind;
#else
typedef int32_t persica_collective_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What an event tells. A later release may add more.
enum persica_event_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // `peer` has sent the `len` bytes at `data`.
    PERSICA_EVENT_MESSAGE = 0,
    // The request `id` to `peer` has ended with `status`. The event is withdrawn if the request is destroyed after it
    // has told its outcome itself.
    PERSICA_EVENT_ENDED = 1,
    // The caller's own memory in the destroyed region `id` is the caller's again.
    PERSICA_EVENT_RELEASED = 2,
    // `peer` has closed, died, fallen silent or been cut off. Its messages come first.
    PERSICA_EVENT_LOST = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_event_kind persica_event_kind;
#else
typedef int32_t persica_event_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What cancelling has had to do. A later release may add more.
enum persica_cancellation
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Nothing: the request had ended or failed already.
    PERSICA_CANCELLATION_TOO_LATE = 0,
    // None of it was under way, so it was taken back. The peer stays.
    PERSICA_CANCELLATION_WITHDRAWN = 1,
    // Some of it was under way, so the link has been closed. The peer is lost, and its other requests fail.
    PERSICA_CANCELLATION_CLOSED_LINK = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum persica_cancellation persica_cancellation;
#else
typedef int32_t persica_cancellation;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Puts, gets, signals and fences to any ranks, checked and planned once and started many times.
typedef struct persica_chain persica_chain;

// A place at which peers that come and go can reach this process's regions, and it theirs. No call that connects,
// attaches, posts, cancels or destroys waits for a peer, and the loss of one concerns no other.
typedef struct persica_endpoint persica_endpoint;

// A team whose collective calls run on its members' GPUs: in stream order, in graphs, and from kernels.
//
// All members make its calls in the same order, and one ends on a GPU before the next begins there. A stream that
// fails breaks every team that has been used on it, for all members.
typedef struct persica_gpu_team persica_gpu_team;

// A region of some rank, this one included, that operations can name.
typedef struct persica_handle persica_handle;

// One handle for each rank.
typedef struct persica_handles persica_handles;

// A region on every rank, in which a block has the same offset everywhere.
//
// All ranks make a heap's collective calls in the same order, with the same arguments. Each includes a barrier,
// and completes no operation: flush those on a block before it is resized or freed.
typedef struct persica_heap persica_heap;

// This process's place among a fixed set of ranks. A process may hold several.
typedef struct persica_job persica_job;

// Another endpoint, for as long as one connection to it lasts. A call that posts to it returns at once, and gives
// `PERSICA_ERROR_BUSY` past 16,384 requests and messages, or 16 MiB of messages.
typedef struct persica_peer persica_peer;

// A collective call that has been started.
typedef struct persica_pending persica_pending;

// Issues one-sided operations: they complete with no further call from either rank. An operation returns
// before it is complete, and waits only when very many are under way or a handle is first used. Queues are
// not ordered with each other.
typedef struct persica_queue persica_queue;

// Host or GPU memory that other ranks can read and write at any time.
typedef struct persica_region persica_region;

// One batch of reads or writes, which goes on with no further call and ends as done, failed or cancelled. Once it has
// ended, none of its bytes will land in this process, and its sources are free.
typedef struct persica_request persica_request;

// How a job is joined, and how it moves data. Joining copies them.
typedef struct persica_settings persica_settings;

// Some signals on every rank. Any aligned 64-bit word of a host region can serve as a signal too.
typedef struct persica_signals persica_signals;

// A CUDA stream on a GPU of this rank, with a queue of its own. Its operations are only enqueued, and may be
// captured into a graph. Each runs when the stream gets to it, and sees what earlier work on the stream wrote.
// If one fails as it runs, the stream has failed for good: it sends nothing more, its waits end at once, and
// later calls return that error.
typedef struct persica_stream persica_stream;

// Some of a job's ranks, numbered from 0, that make collective calls together.
//
// All members make a team's collective calls in the same order, with arguments that agree. Different teams
// are independent. A call that is refused for its arguments has sent nothing. Any other failure leaves the
// output undefined and the team broken: later calls give the same error.
typedef struct persica_team persica_team;

// A point in a queue, so that the operations before it can be waited for while later ones go on.
typedef struct persica_ticket persica_ticket;

// What there is to know of one setting. The library owns it, and may add fields at the end.
typedef struct {
    // Its name in the environment.
    const char *name;
    // Its value until it is set, or null.
    const char *default_value;
    // What it means.
    const char *help;
} persica_setting;

// An invitation to one job, as bytes that mean the same on every host. Whoever has them can join.
typedef struct {
    uint8_t bytes[320];
} persica_job_id;

// Fills `all` with every rank's `len` bytes at `mine`, in order of rank, as `MPI_Allgather` does. It returns
// 0 if it succeeds, and does not throw or `longjmp`.
typedef int (*persica_all_gather)(const void *mine, void *all, size_t len, void *context);

// Limits on a wait. Start from `persica_timeout`. Wherever a call takes limits, null means none. A thread's wait
// during which the process is stopped goes on afterwards for about the time that it had left.
typedef struct {
    // `sizeof(persica_limits)`.
    size_t size;
    // Gives up with `PERSICA_ERROR_TIMED_OUT` after this many nanoseconds, which may be `PERSICA_FOREVER`.
    uint64_t timeout_ns;
    // Unless it is 0, also gives up when `CLOCK_MONOTONIC` reaches this many nanoseconds.
    uint64_t deadline_ns;
    // The ranks that a signal is expected from, so that the loss of another does not end the wait. Null means
    // all. Waits for anything but signals know their ranks, and ignore this.
    const int *senders;
    // How many `senders` there are.
    size_t sender_count;
} persica_limits;

// Where a region lives, from `persica_host` or `persica_gpu`.
typedef struct {
    // The kind of memory.
    persica_memory_kind kind;
    // The CUDA ordinal, if it is a GPU's.
    int ordinal;
} persica_memory;

// Names a region to `persica_handle_attach`, as bytes that may travel any way.
typedef struct {
    uint8_t bytes[64];
} persica_handle_bytes;

// The way between a local region and a handle. Only the library makes one, and may add fields at the end.
typedef struct {
    // The transport between the two ranks.
    persica_transport transport;
    // What moves the bytes.
    persica_mechanism mechanism;
    // How this path came about, or why there is no better one. The wording may change.
    const char *reason;
    // All of this in one line, for people.
    const char *description;
} persica_path;

// What can be asked of a new queue. Start from `{sizeof(persica_queue_options)}`: zero means as for any queue.
typedef struct {
    // `sizeof(persica_queue_options)`.
    size_t size;
    // Unless it is 0, the queue has a worker of its own: its own lock, progress thread and completion queues, and
    // its own queue pairs, socket or ring to each rank that it uses. Operations on this rank itself, and those that
    // copy GPU memory, still go through the job's default worker.
    uint64_t own_worker;
} persica_queue_options;

// A place in this rank's memory, from `persica_region_at` or `persica_signals_get`. Its fields are private.
typedef struct {
    const void *owner;
    size_t position;
} persica_local;

// A place in any rank's memory, from `persica_handle_at` or `persica_signals_on`. Its fields are private.
typedef struct {
    const void *owner;
    size_t position;
} persica_remote;

// What an operation does to a signal, from `persica_set` or `persica_add`.
typedef struct {
    // How it changes the signal.
    persica_update_kind kind;
    // The operand.
    uint64_t value;
} persica_update;

// Planes of rows of bytes, from `persica_row`, `persica_rows` or `persica_planes`. A transfer takes them in
// order: along a row, then row by row, then plane by plane. Its two sides hold equally many bytes, and may
// differ in everything else.
typedef struct {
    // The bytes in a row.
    size_t width;
    // The rows in a plane.
    size_t rows;
    // The bytes from the start of one row to the start of the next.
    size_t row_pitch;
    // The number of planes.
    size_t planes;
    // The bytes from the start of one plane to the start of the next.
    size_t plane_pitch;
} persica_shape;

// An operation on an aligned word of a host or GPU region, from `persica_atomic32`, `persica_compare_swap32`
// or their 64-bit forms. Those of one size on one word, and the signals on it, are atomic among all ranks
// and paths. Signed integers work too, cast to unsigned.
typedef struct {
    // What it does.
    persica_atomic_kind kind;
    // The word's length in bytes: 4 or 8. A word of 4 takes the low halves of the next two fields.
    uint32_t len;
    // The operand.
    uint64_t value;
    // What `PERSICA_ATOMIC_COMPARE_SWAP` compares the word with.
    uint64_t expected;
} persica_atomic;

// What a wait wants of a signal, from `persica_at_least`, `persica_at_most`, `persica_equal` or
// `persica_not_equal`.
typedef struct {
    // How it compares.
    persica_until_kind kind;
    // What it compares with.
    uint64_t value;
} persica_until;

// Says whether a wait is over. It is called often, and under no lock. It does not throw or `longjmp`.
typedef bool (*persica_condition)(void *context);

// An entry of a chain, from `persica_entry_put`, `persica_entry_get`, `persica_entry_signal` or
// `persica_entry_fence`. Fields that its kind does not use are ignored.
typedef struct {
    // `sizeof(persica_entry)`.
    size_t size;
    // What it does.
    persica_entry_kind kind;
    // Where the local block starts.
    persica_local local;
    // The local block's shape.
    persica_shape local_shape;
    // Where the remote block starts, or the signal.
    persica_remote remote;
    // The remote block's shape.
    persica_shape remote_shape;
    // What is done to the signal.
    persica_update update;
} persica_entry;

// The start of a call's input or output, from `persica_bytes` or `persica_in_region`.
//
// In a collective call, other members write long messages straight into a region, and into other memory through a
// buffer.
typedef struct {
    // Any host memory, unless there is a region.
    const void *bytes;
    // A host or GPU region, or null.
    const persica_region *region;
    // The offset in the region.
    size_t offset;
} persica_buffer;

// Combines each of the `count` elements at `these` with the same one at `those`, and leaves the results in
// `these`. Both are host memory, aligned to 64 bytes. It does not use the team, throw or `longjmp`.
typedef void (*persica_combine)(void *these, const void *those, size_t count, void *context);

// One member's part in a collective call, from `persica_collective_of`. It may grow.
typedef struct {
    // `sizeof(persica_collective)`.
    size_t size;
    // Which call it is.
    persica_collective_kind kind;
    // The type of what is counted.
    persica_element element;
    // How a reduction combines them.
    persica_operator operation;
    // The member from which a broadcast comes, or to which a reduce goes.
    int root;
    // The input.
    persica_buffer from;
    // The output. Unless the kind says otherwise, it does not overlap the input.
    persica_buffer into;
    // The number of elements in each member's part.
    size_t count;
    // Null, or for each member the number of elements in its part of `from`. The parts have no gaps between them.
    const size_t *from_counts;
    // The same for `into`.
    const size_t *into_counts;
} persica_collective;

// An axis along which items repeat. Its pitches are in bytes, and may have either sign.
typedef struct {
    // How many steps there are along it.
    size_t count;
    // From one step to the next in this rank's memory.
    ptrdiff_t local;
    // The same in the handle's region.
    ptrdiff_t remote;
} persica_axis;

// This rank's traffic with one rank on one path. Only the library makes one, and may add fields at the end.
typedef struct persica_counters {
    // The next entry of the list, or null.
    struct persica_counters *next;
    // The other rank, which may be this one.
    int rank;
    // The transport between the two.
    persica_transport transport;
    // What moved the bytes.
    persica_mechanism mechanism;
    // The puts, gets, signals and atomics that this rank has issued, those inside collective calls too.
    uint64_t operations;
    // Their bytes, without the gaps of blocks.
    uint64_t bytes;
    // The bytes that this rank has copied between its GPU and pinned memory, for either rank's operations.
    uint64_t staged_bytes;
    // How many operations had to wait: for credit, for room in a queue, or at a fence.
    uint64_t stalls;
    // How often the link to that rank has failed and been connected again. Each of the rank's entries has the same.
    uint64_t failovers;
} persica_counters;

// Where an endpoint listens. The first `len` bytes hold no secret, and may travel any way.
typedef struct {
    // How many of the bytes count.
    size_t len;
    // What `persica_endpoint_connect` takes.
    uint8_t bytes[1024];
} persica_address;

// What has happened at an endpoint. Only the library makes one, and may add fields at the end. What it points to lives
// as long as it does, and the fields that its kind does not name are zero.
typedef struct {
    // What it tells.
    persica_event_kind kind;
    // How the request has ended, or `PERSICA_ERROR_PEER_LOST` for a loss.
    persica_status status;
    // Why, for people. It is empty if the status is `PERSICA_OK`.
    const char *description;
    // That of the request or the region.
    uint64_t id;
    // `persica_peer_copy` keeps it for longer.
    const persica_peer *peer;
    // The message.
    const uint8_t *data;
    // Its length.
    size_t len;
} persica_event;

// One read or write of a request.
typedef struct {
    // In a region of this process.
    persica_local here;
    // In a handle from `persica_peer_attach`.
    persica_remote there;
    // The number of bytes.
    size_t len;
} persica_part;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The `PERSICA_VERSION` of the library that is running.
//
// Order: none. Threads: any.
int persica_version(void);

// What this thread's last failed call tried, what happened and what to do. It is never null, and stays
// until the thread fails again or ends. The wording is for people, and may change.
//
// Order: none. Threads: any.
const char *persica_error_message(void);

// The rank that this thread's last failure is about, or -1: one that is lost or has left, or else the owner
// of the memory.
//
// Order: none. Threads: any.
int persica_error_rank(void);

// The index of the chain's entry that this thread's last failure is about, or -1.
//
// Order: none. Threads: any.
int persica_error_entry(void);

// The `errno` of the system call behind this thread's last failure, or 0. It is `EINTR` if Ctrl-C has ended a join.
//
// Order: none. Threads: any.
int persica_error_os_code(void);

// The status of this thread's last failure. After `PERSICA_ERROR_BAD_ENTRY`, what is wrong with the entry.
//
// Order: none. Threads: any.
persica_status persica_error_cause(void);

// The status that was given to `persica_job_end`, if that is the cause of this thread's last failure, or else 0.
//
// Order: none. Threads: any.
int persica_error_end_status(void);

// Makes settings that all have their defaults, whatever the environment says.
//
// Order: none. Threads: any.
persica_status persica_settings_create(persica_settings **settings);

// Makes settings from the `PERSICA_` variables of the environment.
//
// Order: none. Threads: any, while none changes the environment.
persica_status persica_settings_from_env(persica_settings **settings);

// Changes one setting, or none if it fails. Names and values are those of the environment, though a name
// needs neither its prefix nor its capitals. An empty value restores the default.
//
// Order: none. Threads: alone on `settings`.
persica_status persica_settings_set(persica_settings *settings, const char *name, const char *value);

// Gives one setting's value, which lives as long as `settings`, or null if it has none. The secret reads
// `(hidden)`.
//
// Order: none. Threads: any.
persica_status persica_settings_get(const persica_settings *settings, const char *name, const char **value);

// Whether `settings`, or a launcher that started more than one rank, describe a job to join.
//
// Order: none. Threads: any, while none changes the environment.
bool persica_settings_is_launched(const persica_settings *settings);

// Describes setting number `index`, counted from 0. Past the last, it returns null.
//
// Order: none. Threads: any.
const persica_setting *persica_settings_describe(size_t index);

// Frees the settings.
//
// Order: none. Threads: alone on `settings`.
void persica_settings_destroy(persica_settings *settings);

// Joins the job that the settings or the launcher describe, or makes one of a single rank if they describe
// none. With null `settings`, it reads them from the environment.
//
// Order: collective. Threads: any, while none changes the environment.
persica_status persica_job_join(const persica_settings *settings, persica_job **job);

// Makes the id of a new job. Call it on rank 0, which holds a TCP port from now until it joins.
//
// Order: none. Threads: any.
persica_status persica_job_make_id(persica_job_id *id);

// Joins the job that `id` names, as `rank` of `size`. It leaves the launcher alone, so it suits a program that
// also uses MPI. With null `settings`, it reads them from the environment.
//
// Order: collective. Threads: any, while none changes the environment.
persica_status persica_job_join_by_id(const persica_settings *settings,
                                      const persica_job_id *id,
                                      int rank,
                                      int size,
                                      persica_job **job);

// Like `persica_job_join_by_id`, with the id spread by one call of `all_gather` on this thread, which is
// passed `context`. No timeout bounds that call.
//
// Order: collective. Threads: any, while none changes the environment.
persica_status persica_job_join_by_all_gather(const persica_settings *settings,
                                              persica_all_gather all_gather,
                                              void *context,
                                              int rank,
                                              int size,
                                              persica_job **job);

// This rank's number, from 0.
//
// Order: none. Threads: any.
int persica_job_rank(const persica_job *job);

// The number of ranks.
//
// Order: none. Threads: any.
int persica_job_size(const persica_job *job);

// Whether `rank` runs on this host's kernel. Only for such a rank may `persica_handle_data` give an address.
//
// Order: none. Threads: any.
bool persica_job_is_local(const persica_job *job, int rank);

// Gives the CUDA ordinal of this rank's GPU: the first that it has used, or `PERSICA_GPU`, or the calling thread's
// current one, or else the ranks of a host take its GPUs in turn.
//
// Order: none. Threads: any.
persica_status persica_job_local_gpu(const persica_job *job, int *ordinal);

// Closes this rank's mappings of GPU memory whose handles or regions have been destroyed. Until then, the owner
// cannot give that memory back. Allocating or destroying a GPU region does it too, and so does leaving.
//
// Order: like `cudaFree`, it may wait for running kernels. Threads: any.
persica_status persica_job_close_mappings(const persica_job *job);

// Waits until every rank has called it. After a timeout, the next call goes on waiting for the same barrier.
//
// Order: collective. It completes no operation, but what a rank has flushed before it, all see after it.
// Threads: any.
persica_status persica_job_barrier(const persica_job *job, const persica_limits *limits);

// Sets the time limit of each later collective call, and of attaching a handle: by `persica_handle_attach` or at its
// first use. A team or heap may have its own. Null lifts it. After a timeout, attaching and `persica_job_barrier` may
// be tried again. Any other collective call has failed for all ranks, and so do the later ones of that job, team or
// heap.
//
// Order: none. Threads: any.
persica_status persica_job_limit_waits(const persica_job *job,
                                       const persica_limits *limits);

// Frees the job. The rank leaves once everything made from the job has been destroyed too.
//
// Order: leaving completes this rank's operations, and does not wait for what other ranks have yet to do.
// Meet at a barrier first if they still need this rank's regions.
// Threads: alone on `job`.
void persica_job_destroy(persica_job *job);

// Ends the job for all ranks: their waits, and all later calls that need a rank, give `PERSICA_ERROR_ENDED`. It
// returns once the news is on its way. No process exits because of it: that is for the caller, and for whoever gets
// the error.
//
// Order: operations under way may never complete. Threads: any.
persica_status persica_job_end(const persica_job *job, int status);

// Allocates a region of `len` zeros. Allocated regions get the best paths.
//
// Order: on a GPU, CUDA may wait for running kernels. Threads: any.
persica_status persica_region_alloc(const persica_job *job,
                                    size_t len,
                                    persica_memory memory,
                                    persica_region **region);

// Like `persica_region_alloc`, for a region that handles can only read. This rank writes it as any other.
//
// Order: on a GPU, CUDA may wait for running kernels. Threads: any.
persica_status persica_region_alloc_read_only(const persica_job *job,
                                              size_t len,
                                              persica_memory memory,
                                              persica_region **region);

// Makes a region of the caller's `len` bytes at `start`, which on a GPU is the device pointer. They stay
// readable and writable until `persica_region_destroy` has returned. Memory that is not of the kind named, or host
// memory that is read-only, is refused.
//
// Order: none. Threads: any.
persica_status persica_region_register(const persica_job *job,
                                       void *start,
                                       size_t len,
                                       persica_memory memory,
                                       persica_region **region);

// Like `persica_region_register`, for memory that no call of any rank may write, such as a file that is mapped
// read-only.
//
// Order: none. Threads: any.
persica_status persica_region_register_read_only(const persica_job *job,
                                                 const void *start,
                                                 size_t len,
                                                 persica_memory memory,
                                                 persica_region **region);

// The region's first byte. On a GPU, the device pointer.
//
// Order: accesses through it are ordered with other ranks' only by signals, flushes and barriers.
// Threads: any.
void *persica_region_data(const persica_region *region);

// The region's length in bytes.
//
// Order: none. Threads: any.
size_t persica_region_len(const persica_region *region);

// The number by which errors and events name the region.
//
// Order: none. Threads: any.
uint64_t persica_region_id(const persica_region *region);

// Says where the region lives.
//
// Order: none. Threads: any.
persica_status persica_region_memory(const persica_region *region, persica_memory *memory);

// Gives the bytes that name this region to any rank of its job, or to a peer.
//
// Order: none. Threads: any.
persica_status persica_region_handle(const persica_region *region, persica_handle_bytes *bytes);

// Copies the `len` bytes at `offset` to the host memory `into`.
//
// Order: complete on return. On a GPU, CUDA may wait for running kernels. Threads: any.
persica_status persica_region_read(const persica_region *region, size_t offset, void *into, size_t len);

// Copies `len` bytes from the host memory `from` to `offset`.
//
// Order: complete on return. On a GPU, CUDA may wait for running kernels. Threads: any.
persica_status persica_region_write(const persica_region *region, size_t offset, const void *from, size_t len);

// Retires the region. Its handles go stale, and chains that name it can no longer be started.
//
// Order: operations under way complete first. For memory that a job has registered, it returns once nobody can touch
// it. Threads: alone on `region`.
void persica_region_destroy(persica_region *region);

// Attaches the region that `bytes`, from `persica_region_handle` on any rank, name.
//
// Order: waits for the owner's runtime, but for no call by the owner. Threads: any.
persica_status persica_handle_attach(const persica_job *job,
                                     const persica_handle_bytes *bytes,
                                     persica_handle **handle);

// The rank that owns the handle's region, or -1 if a peer does.
//
// Order: none. Threads: any.
int persica_handle_rank(const persica_handle *handle);

// The length in bytes of the handle's region.
//
// Order: none. Threads: any.
size_t persica_handle_len(const persica_handle *handle);

// Whether operations through the handle may only read its region.
//
// Order: none. Threads: any.
bool persica_handle_is_read_only(const persica_handle *handle);

// Gives the region's first byte in this process if it is host memory that is mapped here and not read-only, and
// otherwise null. The pointer is valid while the handle lives.
//
// Order: attaches the handle, if this is its first use. Stores through the pointer are not ordered with relayed
// operations. Threads: any.
persica_status persica_handle_data(const persica_handle *handle, void **data);

// Wakes the owner's waits, after a store through `persica_handle_data` that one of them may be waiting for. Otherwise
// a wait that has gone to sleep sees the store up to 8 ms later.
//
// Order: none. Threads: any.
persica_status persica_handle_wake(const persica_handle *handle);

// Gives the region's first byte for the kernels of the GPU with this CUDA ordinal, or null unless it is writable GPU
// memory that is mapped there. It is valid while the handle and the region both live.
//
// Order: attaches the handle. Stores through it are not ordered with relayed operations. Threads: any.
persica_status persica_handle_gpu_data(const persica_handle *handle,
                                       int gpu,
                                       void **data);

// Frees a handle from `persica_handle_attach` or `persica_peer_attach`. Chains keep their own hold on its region.
//
// Order: operations already issued on it go on to complete. Threads: alone on `handle`.
void persica_handle_destroy(persica_handle *handle);

// Gives every rank's `region` to all. They may differ in size and kind. Each handle is attached when it is
// first used, so ranks that never talk cost nothing.
//
// Order: collective. Threads: any.
persica_status persica_handles_exchange(const persica_job *job,
                                        const persica_region *region,
                                        persica_handles **handles);

// The handle of `rank`, which lives as long as `handles`, or null if there is no such rank.
//
// Order: none. Threads: any.
const persica_handle *persica_handles_get(const persica_handles *handles, int rank);

// Frees all the handles. Chains keep their own hold on the regions.
//
// Order: operations already issued on them go on to complete. Threads: alone on all of `handles`.
void persica_handles_destroy(persica_handles *handles);

// Finds how bytes travel between `region` and `handle`, and why.
//
// Order: attaches the handle, if this is its first use. Threads: any.
persica_status persica_path_find(const persica_region *region, const persica_handle *handle, persica_path **path);

// Frees the path and its strings.
//
// Order: none. Threads: alone on `path`.
void persica_path_destroy(persica_path *path);

// Makes a queue. It is cheap, so each thread can have its own.
//
// Order: none. Threads: any.
persica_status persica_queue_create(const persica_job *job, persica_queue **queue);

// Like `persica_queue_create`, with `options`, which may be null.
//
// Order: none. Threads: any.
persica_status persica_queue_create_with(const persica_job *job,
                                         const persica_queue_options *options,
                                         persica_queue **queue);

// Copies `len` bytes. The source must stay unchanged until a flush of either kind.
//
// Order: unordered, but for fences and signals. Complete after a flush. Threads: alone on `queue`.
persica_status persica_queue_put(persica_queue *queue, persica_local from, persica_remote to, size_t len);

// Copies `len` bytes of host memory, which need no region and are free again on return.
//
// Order: as `persica_queue_put`. Threads: alone on `queue`.
persica_status persica_queue_put_bytes(persica_queue *queue, const void *from, persica_remote to, size_t len);

// A put and then a signal to the same rank, sent as one.
//
// Order: the signal follows this and every earlier put of the queue to that rank. Threads: alone on `queue`.
persica_status persica_queue_put_signal(persica_queue *queue,
                                        persica_local from,
                                        persica_remote to,
                                        size_t len,
                                        persica_remote signal,
                                        persica_update update);

// Updates an aligned 64-bit word of a host region.
//
// Order: follows every earlier put of the queue to that rank. Threads: alone on `queue`.
persica_status persica_queue_signal(persica_queue *queue, persica_remote signal, persica_update update);

// Fetches `len` bytes.
//
// Order: unordered, even across a fence. The bytes are there after a flush. Threads: alone on `queue`.
persica_status persica_queue_get(persica_queue *queue, persica_remote from, persica_local into, size_t len);

// Fetches `len` bytes into host memory, which needs no region.
//
// Order: unordered, and complete on return. Threads: alone on `queue`.
persica_status persica_queue_get_bytes(persica_queue *queue, persica_remote from, void *into, size_t len);

// Like `persica_queue_get_bytes`, but does not wait. The memory is in use until a flush of that rank, or a later
// ticket, has ended with anything but a timeout.
//
// Order: as a get. Threads: alone on `queue`.
persica_status persica_queue_start_get_bytes(persica_queue *queue, persica_remote from, void *into, size_t len);

// Orders the queue's writes, without waiting.
//
// Order: later puts, atomics and signals to each rank land after the earlier ones to that rank.
// Threads: alone on `queue`.
persica_status persica_queue_fence(persica_queue *queue);

// Waits for the queue. If a rank was lost with work outstanding, that is reported once, after the work for
// the others is complete, and the queue can go on being used.
//
// Order: every earlier operation is complete: puts are in their targets' memory, and gets in ours.
// Threads: alone on `queue`.
persica_status persica_queue_flush(persica_queue *queue, const persica_limits *limits);

// Like `persica_queue_flush`, for the operations on one rank. Those on others go on.
//
// Order: every earlier operation on `rank` is complete. Threads: alone on `queue`.
persica_status persica_queue_flush_rank(persica_queue *queue, int rank);

// Waits for less than `persica_queue_flush` does.
//
// Order: the sources of earlier puts may be written again. Threads: alone on `queue`.
persica_status persica_queue_flush_local(persica_queue *queue);

// Frees the queue.
//
// Order: its operations go on to complete. Threads: alone on `queue`.
void persica_queue_destroy(persica_queue *queue);

// A put between two blocks, each a place and a shape. One that repeats is faster as a chain.
//
// Order: as `persica_queue_put`. Threads: alone on `queue`.
persica_status persica_queue_put_block(persica_queue *queue,
                                       persica_local from,
                                       persica_shape from_shape,
                                       persica_remote to,
                                       persica_shape to_shape);

// A get between two blocks, each a place and a shape.
//
// Order: as `persica_queue_get`. Threads: alone on `queue`.
persica_status persica_queue_get_block(persica_queue *queue,
                                       persica_remote from,
                                       persica_shape from_shape,
                                       persica_local into,
                                       persica_shape into_shape);

// Puts page `from_pages[i]` of `from` into page `to_pages[i]` of `to`, for each `i` below `count`. Page `n`
// is the `page_len` bytes at offset `n * page_len`. The two lists are free again on return.
//
// Order: as `persica_queue_put`. Threads: alone on `queue`.
persica_status persica_queue_put_pages(persica_queue *queue,
                                       const persica_region *from,
                                       const size_t *from_pages,
                                       const persica_handle *to,
                                       const size_t *to_pages,
                                       size_t count,
                                       size_t page_len);

// Gets pages, as `persica_queue_put_pages` puts them.
//
// Order: as `persica_queue_get`. Threads: alone on `queue`.
persica_status persica_queue_get_pages(persica_queue *queue,
                                       const persica_handle *from,
                                       const size_t *from_pages,
                                       const persica_region *into,
                                       const size_t *into_pages,
                                       size_t count,
                                       size_t page_len);

// Changes a word.
//
// Order: unordered, but for fences. Complete after a flush. Threads: alone on `queue`.
persica_status persica_queue_atomic(persica_queue *queue, persica_remote word, persica_atomic atomic);

// Enqueues a `persica_queue_atomic`.
//
// Order: unordered, but for the stream's fences. Complete after its flush. Threads: any.
persica_status persica_stream_atomic(const persica_stream *stream, persica_remote word, persica_atomic atomic);

// Changes a word, and gives what it was before, extended with zeros.
//
// Order: unordered, but for fences. Complete on return. Threads: alone on `queue`.
persica_status persica_queue_fetch_atomic(persica_queue *queue,
                                          persica_remote word,
                                          persica_atomic atomic,
                                          uint64_t *old);

// Changes a word, and copies the 4 or 8 bytes that it was before to `into`.
//
// Order: unordered, but for fences. The bytes are there after a flush. Threads: alone on `queue`.
persica_status persica_queue_fetch_atomic_into(persica_queue *queue,
                                               persica_remote word,
                                               persica_atomic atomic,
                                               persica_local into);

// Marks this point of the queue.
//
// Order: the ticket stands for every earlier operation of the queue. Threads: alone on `queue`.
persica_status persica_ticket_create(persica_queue *queue, persica_ticket **ticket);

// Does any pending work once, and says whether the operations before the ticket are complete.
//
// Order: if they are, as `persica_ticket_wait`. Threads: any.
persica_status persica_ticket_test(const persica_ticket *ticket, bool *done);

// Waits for the operations before the ticket.
//
// Order: as a flush at the ticket's point. Threads: any.
persica_status persica_ticket_wait(const persica_ticket *ticket, const persica_limits *limits);

// Frees the ticket.
//
// Order: none. Threads: alone on `ticket`.
void persica_ticket_destroy(persica_ticket *ticket);

// Makes `count` signals on this rank, all zero, and learns where the other ranks' are.
//
// Order: collective. Threads: any.
persica_status persica_signals_create(const persica_job *job, size_t count, persica_signals **signals);

// Like `persica_signals_create`, in `memory`, which may differ among the ranks. Signals in GPU memory are for
// waits on that GPU: other GPUs of the host and NICs update them, and kernels read them, with no CPU in between.
// A thread can wait for one too, slowly. They take no atomics, and a set must not race with another rank's update.
//
// Order: collective. Threads: any.
persica_status persica_signals_create_in(const persica_job *job,
                                         size_t count,
                                         persica_memory memory,
                                         persica_signals **signals);

// This rank's signal `index`, to wait on. The call that is given the place checks it.
//
// Order: none. Threads: any.
persica_local persica_signals_get(const persica_signals *signals, size_t index);

// Signal `index` of `rank`, for a signal or an atomic. The call that is given the place checks it.
//
// Order: none. Threads: any.
persica_remote persica_signals_on(const persica_signals *signals, int rank, size_t index);

// Waits for the next round: the nth such wait returns once all this rank's signals are n or more, and gives
// n unless `round` is null. Threads, streams and kernels share the count. A wait that fails does not count.
//
// Order: as `persica_signal_wait`, for each signal. Threads: any.
persica_status persica_signals_wait_next(const persica_signals *signals,
                                         const persica_limits *limits,
                                         uint64_t *round);

// Retires this rank's signals, and frees its handles to the others'.
//
// Order: as `persica_region_destroy`. Threads: alone on `signals`.
void persica_signals_destroy(persica_signals *signals);

// Waits until a signal is as wanted, and gives its value unless `value` is null. It fails if a sender is
// lost, or once all senders have left.
//
// Order: afterwards, this thread sees every put that the signal's updates covered. Threads: any.
persica_status persica_signal_wait(persica_local signal,
                                   persica_until until,
                                   const persica_limits *limits,
                                   uint64_t *value);

// Does any pending work once, and says whether a signal is as wanted. If so, it gives the value unless `value`
// is null. If not, it fails when a wait would.
//
// Order: if it is as wanted, as `persica_signal_wait`. Threads: any.
persica_status persica_signal_test(persica_local signal, persica_until until, bool *done, uint64_t *value);

// Like `persica_signal_test`, for a signal that is expected from the `count` ranks `senders`. The loss of another rank
// is no error.
//
// Order: if it is as wanted, as `persica_signal_wait`. Threads: any.
persica_status persica_signal_test_from(persica_local signal,
                                        persica_until until,
                                        const int *senders,
                                        size_t count,
                                        bool *done,
                                        uint64_t *value);

// Gives a signal's value now.
//
// Order: as `persica_signal_wait`, for the value given. Threads: any.
persica_status persica_signal_value(persica_local signal, uint64_t *value);

// Like `persica_signal_wait`, until `condition` holds. It runs on this thread, and is passed `context`.
//
// Order: as the loads that `condition` makes. Threads: any.
persica_status persica_job_wait_for(const persica_job *job,
                                    persica_condition condition,
                                    void *context,
                                    const persica_limits *limits);

// Does any pending work once, for loops that poll memory. It fails if any rank is lost, or all others have left.
//
// Order: none. Threads: any.
persica_status persica_job_poll(const persica_job *job);

// Like `persica_job_poll`, but fails only if one of the `count` ranks `senders` is lost, or all of them have left.
//
// Order: none. Threads: any.
persica_status persica_job_poll_from(const persica_job *job, const int *senders, size_t count);

// Checks `count` entries, attaches their handles and plans the transfers. Between fences, puts and gets are
// unordered and no byte may be written twice. Only a signal may be added to more than once.
//
// Order: it moves no byte. Threads: any.
persica_status persica_chain_prepare(const persica_job *job,
                                     const persica_entry *entries,
                                     size_t count,
                                     persica_chain **chain);

// The chain's plan, one line for each step, which lives as long as `chain`. The wording may change.
//
// Order: none. Threads: any.
const char *persica_chain_plan(const persica_chain *chain);

// Starts the chain. It allocates nothing, and waits for no rank. The sources must stay unchanged until
// `persica_chain_wait_local`, or until a rank has shown that it has the data.
//
// Order: starts run in order, from threads, streams and kernels alike, and a signal covers the earlier starts
// too. A chain is not ordered with queues or other chains.
// Threads: any.
persica_status persica_chain_start(const persica_chain *chain);

// Waits for the starts so far. One on a stream counts from when it runs.
//
// Order: their puts are in their targets' memory, and their gets in ours. Threads: any.
persica_status persica_chain_wait(const persica_chain *chain, const persica_limits *limits);

// Waits for less than `persica_chain_wait` does.
//
// Order: the sources may be written again, and the gets have landed. Threads: any.
persica_status persica_chain_wait_local(const persica_chain *chain);

// Frees the chain.
//
// Order: the starts so far go on to complete. Threads: alone on `chain`.
void persica_chain_destroy(persica_chain *chain);

// Makes a new CUDA stream on this rank's GPU, with the highest priority.
//
// Order: none. Threads: any.
persica_status persica_stream_create(const persica_job *job, persica_stream **stream);

// Like `persica_stream_create`, on the GPU with this CUDA ordinal.
//
// Order: none. Threads: any.
persica_status persica_stream_create_on(const persica_job *job, int ordinal, persica_stream **stream);

// Like `persica_stream_create`, on the caller's own `CUstream` or `cudaStream_t`, or the default stream if that
// is null. It belongs to the primary context of any GPU, and outlives the result.
//
// Order: before any capture begins. Threads: any.
persica_status persica_stream_from_raw(const persica_job *job, struct CUstream_st *raw, persica_stream **stream);

// The `CUstream`, which is also a `cudaStream_t`.
//
// Order: none. Threads: any.
struct CUstream_st *persica_stream_raw(const persica_stream *stream);

// Enqueues a `persica_queue_put`. For bytes with gaps, start a chain.
//
// Order: later work on the stream runs once the source is read. Threads: any.
persica_status persica_stream_put(const persica_stream *stream, persica_local from, persica_remote to, size_t len);

// Enqueues a `persica_queue_put_signal`.
//
// Order: as `persica_stream_put` and then `persica_stream_signal`. Threads: any.
persica_status persica_stream_put_signal(const persica_stream *stream,
                                         persica_local from,
                                         persica_remote to,
                                         size_t len,
                                         persica_remote signal,
                                         persica_update update);

// Enqueues a `persica_queue_signal`.
//
// Order: follows the stream's earlier puts to that rank, but not those of its chains. Threads: any.
persica_status persica_stream_signal(const persica_stream *stream, persica_remote signal, persica_update update);

// Enqueues a `persica_queue_get`.
//
// Order: later work on the stream runs once the bytes have landed. Threads: any.
persica_status persica_stream_get(const persica_stream *stream,
                                  persica_remote from,
                                  persica_local into,
                                  size_t len);

// Enqueues a `persica_queue_fence`.
//
// Order: the stream's later puts and signals to each rank land after its earlier ones. Threads: any.
persica_status persica_stream_fence(const persica_stream *stream);

// Enqueues a `persica_queue_flush`.
//
// Order: later work on the stream runs once its operations and chains are complete at their targets.
// Threads: any.
persica_status persica_stream_flush(const persica_stream *stream);

// Enqueues a `persica_chain_start`.
//
// Order: later work on the stream runs once the sources are read and the gets have landed. Threads: any.
persica_status persica_stream_start(const persica_stream *stream, const persica_chain *chain);

// Enqueues a `persica_stream_start` and a `persica_stream_wait_next` as one launch: a whole step of a halo exchange.
//
// Order: as those two. Threads: any.
persica_status persica_stream_exchange(const persica_stream *stream,
                                       const persica_chain *chain,
                                       const persica_signals *signals);

// Enqueues a `persica_signal_wait`, within the stream's limits.
//
// Order: later work on the stream sees every put that the signal covers. Threads: any.
persica_status persica_stream_wait(const persica_stream *stream, persica_local signal, persica_until until);

// Enqueues a `persica_signals_wait_next`. It is counted as it runs, so a graph that holds it can be replayed.
//
// Order: as `persica_stream_wait`, for each signal. Threads: any.
persica_status persica_stream_wait_next(const persica_stream *stream, const persica_signals *signals);

// Limits the stream's waits for signals. A timeout counts from when a wait starts to run.
//
// Order: holds for the waits enqueued, and the twins made, from now on. Threads: alone on `stream`.
persica_status persica_stream_limit_waits(persica_stream *stream, const persica_limits *limits);

// Returns the stream's failure so far, if it has one.
//
// Order: none. Threads: any.
persica_status persica_stream_check(const persica_stream *stream);

// Waits for the stream, and then checks it. Unlike CUDA's own call, it keeps communication going, so it needs
// no second core.
//
// Order: all work on the stream has run, the program's kernels included. Threads: any.
persica_status persica_stream_synchronize(const persica_stream *stream);

// Frees the stream. The CUDA stream goes with it, unless that is the caller's own.
//
// Order: ends the waits that are not yet satisfied, and waits for the rest of the stream's work.
// Threads: alone on `stream`.
void persica_stream_destroy(persica_stream *stream);

// Gives the `persica::Stream` through which kernels communicate. They may run on any stream of this GPU.
//
// Order: it has the limits on waits that the stream has now. Threads: any.
persica_status persica_twin_of_stream(const persica_stream *stream, persica_stream_twin *twin);

// Gives the `persica::Local` of a place in a region, or of one signal.
//
// Order: none. Threads: any.
persica_status persica_twin_of_local(persica_local place, persica_region_twin *twin);

// Gives the `persica::Remote` of a place in a handle, or of one signal.
//
// Order: attaches the handle, if this is its first use. Threads: any.
persica_status persica_twin_of_remote(persica_remote place, persica_handle_twin *twin);

// Gives the `persica::Local` with which a kernel waits for the next round of a set of signals.
//
// Order: none. Threads: any.
persica_status persica_twin_of_signals(const persica_signals *signals, persica_region_twin *twin);

// Gives the `persica::Chain` by which a kernel starts a chain.
//
// Order: none. Threads: any.
persica_status persica_twin_of_chain(const persica_chain *chain, persica_chain_twin *twin);

// Gives the `persica::Team` with which kernels make a team's calls, as part of the stream's queue.
//
// Order: it has the limits on waits that the stream has now. Threads: any.
persica_status persica_twin_of_gpu_team(const persica_gpu_team *team,
                                        const persica_stream *stream,
                                        persica_gpu_team_twin *twin);

// The team of all ranks, which lives as long as `job`.
//
// Order: its calls are ordered among themselves, and not with the job's own. Threads: any.
const persica_team *persica_job_world(const persica_job *job);

// Makes a team of the job's `count` `ranks`, in that order, among which is this one. Only they call it.
//
// Order: it does not wait. Teams of the same ranks and `tag` pair up in the order in which each member makes
// them. Threads: any, each with its own `tag`.
persica_status persica_team_create(const persica_job *job,
                                   const int *ranks,
                                   size_t count,
                                   uint64_t tag,
                                   persica_team **team);

// Makes a team of the `count` members `ranks` of `parent`, in that order. Whoever is not among them gets null.
// Members may give different lists, provided that everyone on a list gives that list.
//
// Order: collective on `parent`, but it does not wait. Threads: any.
persica_status persica_team_subset(const persica_team *parent, const int *ranks, size_t count, persica_team **team);

// Makes a team of the members of `parent` that give the same `colour`, which is not negative, in the order of
// their `key`s and then of their ranks.
//
// Order: collective on `parent`. Threads: any.
persica_status persica_team_split(const persica_team *parent, int colour, int key, persica_team **team);

// This rank's number in the team.
//
// Order: none. Threads: any.
int persica_team_rank(const persica_team *team);

// The number of members.
//
// Order: none. Threads: any.
int persica_team_size(const persica_team *team);

// The job's number for the member `rank`, or -1 if there is no such member.
//
// Order: none. Threads: any.
int persica_team_job_rank(const persica_team *team, int rank);

// The team's number for the job's rank `job_rank`, or -1 if that is no member.
//
// Order: none. Threads: any.
int persica_team_rank_of(const persica_team *team, int job_rank);

// Like `persica_handles_exchange`, with one handle for each member, by its number in the team.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_exchange(const persica_team *team,
                                     const persica_region *region,
                                     persica_handles **handles);

// Like `persica_signals_create_in`, among the members and by their numbers in the team. A thread that waits for one
// expects it from the members, so the loss of another rank does not end the wait.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_signals(const persica_team *team,
                                    size_t count,
                                    persica_memory memory,
                                    persica_signals **signals);

// Sets the time limit of each later collective call on `team`, in place of the job's. Null goes back to the job's. A
// call that reaches it breaks the team for all members.
//
// Order: none. Threads: any.
persica_status persica_team_limit_waits(const persica_team *team,
                                        const persica_limits *limits);

// Frees a team other than the job's world.
//
// Order: each member may do so in its own time. Threads: alone on `team`.
void persica_team_destroy(persica_team *team);

// Waits until every member has called it.
//
// Order: collective on `team`. It completes no operation, but what a member has flushed before it, all see
// after it. Threads: any.
persica_status persica_team_barrier(const persica_team *team);

// Copies the `len` bytes of `data` of the member `root` to those of all others.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_broadcast(const persica_team *team, int root, persica_buffer data, size_t len);

// Fills `into` with every member's `len` bytes `from`, in the order of their ranks. `from` is this member's own
// part of `into`, or does not overlap it.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_allgather(const persica_team *team,
                                      persica_buffer from,
                                      persica_buffer into,
                                      size_t len);

// Like `persica_team_allgather`, with `lens[rank]` bytes from the member `rank`. All give the same `lens`, with
// one for each member.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_allgather_varying(const persica_team *team,
                                              persica_buffer from,
                                              persica_buffer into,
                                              const size_t *lens);

// Sends each member a part of `from`, and fills `into` with a part from each. Both have one part of `part_len`
// bytes for each member, in the order of their ranks, and they do not overlap.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_all_to_all(const persica_team *team,
                                       persica_buffer from,
                                       persica_buffer into,
                                       size_t part_len);

// Sets each of the `count` elements of `into` to the combination of that element of all members' `from`. The two
// are the same or do not overlap. Floating-point results depend only on the values and their number, and on
// the team's size: they are the same on every member and in every run.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_allreduce(const persica_team *team,
                                      persica_buffer from,
                                      persica_buffer into,
                                      size_t count,
                                      persica_element element,
                                      persica_operator operation);

// Like `persica_team_allreduce`, with the caller's own associative and commutative operator on elements of
// `element_len` bytes. `combine` runs on this thread, and is passed `context`.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_allreduce_custom(const persica_team *team,
                                             persica_buffer from,
                                             persica_buffer into,
                                             size_t count,
                                             size_t element_len,
                                             persica_combine combine,
                                             void *context);

// Makes any collective call, and waits for its end.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_call(const persica_team *team, const persica_collective *collective);

// Starts a collective call, which a thread of the team's carries out. The team and the buffers are in use until it has
// ended. Members may differ in whether they start a call or wait for it.
//
// Order: collective on `team`, in its place among the team's other calls. Threads: any.
persica_status persica_team_start(const persica_team *team,
                                  const persica_collective *collective,
                                  persica_pending **pending);

// Says whether the call has ended, or gives its failure.
//
// Order: if it has ended, its output is there. Threads: any.
persica_status persica_pending_test(const persica_pending *pending, bool *done);

// Waits for the call's end, within the team's limits.
//
// Order: its output is there. Threads: any.
persica_status persica_pending_wait(const persica_pending *pending);

// Waits for the call's end, and frees the object.
//
// Order: the buffers are free again. Threads: alone on `pending`.
void persica_pending_destroy(persica_pending *pending);

// Makes a team of the same members, each with its GPU of that CUDA ordinal. It may outlive `team`. Each member
// allocates about `workspace_len` bytes there, or 64 MiB for 0, through which all data passes.
//
// Order: collective on `team`. Threads: any.
persica_status persica_gpu_team_create(const persica_team *team,
                                       int gpu,
                                       size_t workspace_len,
                                       persica_gpu_team **gpu_team);

// Enqueues a call as one launch, which waits within the stream's limits. Its buffers are in regions of the team's GPU,
// and the elements of a reduction are aligned.
//
// Order: collective on `team`, in stream order. Threads: any.
persica_status persica_gpu_team_enqueue(const persica_gpu_team *team,
                                        const persica_collective *collective,
                                        const persica_stream *stream);

// Frees the team.
//
// Order: its calls that have yet to run fail. Threads: alone on `team`.
void persica_gpu_team_destroy(persica_gpu_team *team);

// Puts items of `width` bytes that repeat along any number of `axes`. The first goes from `from` to `to`. Those that
// are written do not overlap. Plain memory is free again on return.
//
// Order: as a put. Threads: alone on `queue`.
persica_status persica_queue_put_strided(persica_queue *queue,
                                         persica_buffer from,
                                         persica_remote to,
                                         size_t width,
                                         const persica_axis *axes,
                                         size_t axis_count);

// The reverse of `persica_queue_put_strided`. Plain memory is filled on return, and a region after a flush.
//
// Order: as a get. Threads: alone on `queue`.
persica_status persica_queue_get_strided(persica_queue *queue,
                                         persica_remote from,
                                         persica_buffer into,
                                         size_t width,
                                         const persica_axis *axes,
                                         size_t axis_count);

// Combines `count` elements with those at `to`, which are aligned: by a sum, a minimum or a maximum, of a type with 32
// or 64 bits. Accumulates of one type are atomic with each other, element by element, but not with puts or atomics.
//
// Order: as a put. Threads: alone on `queue`.
persica_status persica_queue_accumulate(persica_queue *queue,
                                        persica_buffer from,
                                        persica_remote to,
                                        size_t count,
                                        persica_element element,
                                        persica_operator operation);

// Like `persica_queue_accumulate`, for the items of `persica_queue_put_strided`, each of whole elements.
//
// Order: as a put. Threads: alone on `queue`.
persica_status persica_queue_accumulate_strided(persica_queue *queue,
                                                persica_buffer from,
                                                persica_remote to,
                                                size_t width,
                                                const persica_axis *axes,
                                                size_t axis_count,
                                                persica_element element,
                                                persica_operator operation);

// Sends a copy of `len` bytes for `rank` to receive. It waits while that rank has 1 MiB from this one that it has not
// received. After a timeout, nothing has been sent.
//
// Order: a queue's messages to one rank arrive once and in order, each after the queue's earlier puts to that rank.
// Threads: alone on `queue`.
persica_status persica_queue_send(persica_queue *queue,
                                  int rank,
                                  const void *data,
                                  size_t len,
                                  const persica_limits *limits);

// Waits for the oldest message from any rank, or from the senders of `limits`, and copies it to `into`, which has room
// for `PERSICA_MAX_MESSAGE_LEN` bytes. `sender` may be null. Once no such message is left, it fails as a wait for a
// signal does.
//
// Order: the puts that the sender's queue made to this rank before the message have landed. Threads: any.
persica_status persica_job_receive(const persica_job *job,
                                   const persica_limits *limits,
                                   void *into,
                                   size_t *len,
                                   int *sender);

// Makes a heap of `len` zeros on every rank. All give the same length.
//
// Order: collective. Threads: any.
persica_status persica_heap_create(const persica_job *job, size_t len, persica_memory memory, persica_heap **heap);

// Like `persica_heap_create`, among the members and by their numbers in the team. Signals in it are expected from the
// members. It may outlive the team.
//
// Order: collective on `team`. Threads: any.
persica_status persica_team_heap(const persica_team *team,
                                 size_t len,
                                 persica_memory memory,
                                 persica_heap **heap);

// Like `persica_team_limit_waits`, for each meeting of the ranks. A call meets up to three times.
//
// Order: none. Threads: any.
persica_status persica_heap_limit_waits(const persica_heap *heap, const persica_limits *limits);

// This rank's part, which lives as long as `heap`.
//
// Order: none. Threads: any.
const persica_region *persica_heap_region(const persica_heap *heap);

// The part of `rank`, which lives as long as `heap`, or null if there is no such rank.
//
// Order: none. Threads: any.
const persica_handle *persica_heap_handle(const persica_heap *heap, int rank);

// Takes a block of `len` bytes, aligned to 64, and gives its offset. The bytes keep the values that they had.
//
// Order: collective on `heap`. Threads: any.
persica_status persica_heap_alloc(const persica_heap *heap, size_t len, size_t *offset);

// Takes a block of `len` bytes, aligned to 64, in this rank's part alone. Other ranks reach it once they are told its
// offset. Such blocks are taken from the end, and symmetric ones have to fit below those of every rank.
//
// Order: none. Threads: any.
persica_status persica_heap_alloc_alone(const persica_heap *heap,
                                        size_t len,
                                        size_t *offset);

// Gives back a block from `persica_heap_alloc_alone`, which no rank still uses.
//
// Order: none. Threads: any.
persica_status persica_heap_free_alone(const persica_heap *heap, size_t offset);

// Like `persica_heap_alloc`, with the block cleared on every rank before any returns.
//
// Order: collective on `heap`. Threads: any.
persica_status persica_heap_alloc_zeroed(const persica_heap *heap, size_t len, size_t *offset);

// Like `persica_heap_alloc`, with the block's address on every rank a multiple of `alignment`. That is a power
// of two, up to the length of a host heap or 1 GiB. On a GPU, up to 256 always works.
//
// Order: collective on `heap`. Threads: any.
persica_status persica_heap_alloc_aligned(const persica_heap *heap, size_t len, size_t alignment, size_t *offset);

// Gives the block at `offset` the length `len`, and gives its offset, which may be new. It keeps its alignment,
// and as many of its bytes as fit. With no room, it is left as it was.
//
// Order: collective on `heap`. Threads: any.
persica_status persica_heap_resize(const persica_heap *heap, size_t offset, size_t len, size_t *new_offset);

// Gives back the block at `offset`, once every rank has called this.
//
// Order: collective on `heap`. Threads: any.
persica_status persica_heap_free(const persica_heap *heap, size_t offset);

// Frees the heap's handles, and retires this rank's part.
//
// Order: as `persica_region_destroy`. It does not wait for other ranks. Threads: alone on `heap`.
void persica_heap_destroy(persica_heap *heap);

// Gives a list with one entry for each rank and path that this rank has used, in the order of ranks. It is
// null if there are none. Loads and stores through `persica_handle_data` are not counted.
//
// Order: none. Threads: any.
persica_status persica_counters_read(const persica_job *job, persica_counters **first);

// Gives what this rank's CPU has done that a GPU or a NIC does by itself on the best paths: the requests that its
// streams and kernels have posted to the proxy, and the parts of operations that it has carried out as their
// target. Either output may be null.
//
// Order: none. Threads: any.
persica_status persica_job_cpu_work(const persica_job *job,
                                    uint64_t *host_requests,
                                    uint64_t *target_cpu_operations);

// Frees a whole list, given its first entry.
//
// Order: none. Threads: alone on the list.
void persica_counters_destroy(persica_counters *first);

// Starts to listen. Peers need the same secret: that of the settings, or else the key file's. With null `settings`, it
// reads them from the environment.
//
// Order: none. Threads: any, while none changes the environment.
persica_status persica_endpoint_create(const persica_settings *settings,
                                       persica_endpoint **endpoint);

// Like `persica_endpoint_create`, on this rank's regions, so that it can serve processes outside the job. A rank has
// one at a time. Only the secret, interfaces, ports and transports of `settings` count.
//
// Order: none. Threads: any, while none changes the environment.
persica_status persica_endpoint_create_in_job(const persica_job *job,
                                              const persica_settings *settings,
                                              persica_endpoint **endpoint);

// Gives the bytes with which others connect to it.
//
// Order: none. Threads: any.
persica_status persica_endpoint_address(const persica_endpoint *endpoint, persica_address *address);

// Gives the peer whose address is the `len` bytes at `address`, and which makes no call for this. Work can be posted
// at once, and fails if no connection comes about. Two endpoints have one connection, whichever has called.
//
// Order: does not wait. Threads: any.
persica_status persica_endpoint_connect(const persica_endpoint *endpoint,
                                        const void *address,
                                        size_t len,
                                        persica_peer **peer);

// Gives the CUDA ordinal of this process's GPU, as `persica_job_local_gpu` does.
//
// Order: none. Threads: any.
persica_status persica_endpoint_local_gpu(const persica_endpoint *endpoint, int *ordinal);

// Allocates a region of `len` zeros, for all peers. Destroying an endpoint's region waits for none of them.
//
// Order: on a GPU, CUDA may wait for running kernels. Threads: any.
persica_status persica_endpoint_alloc(const persica_endpoint *endpoint,
                                      size_t len,
                                      persica_memory memory,
                                      persica_region **region);

// Makes a region of the caller's `len` bytes at `start`, which on a GPU is the device pointer. They stay readable and
// writable until the region has been destroyed and `PERSICA_EVENT_RELEASED` has come, or a close has succeeded.
//
// Order: none. Threads: any.
persica_status persica_endpoint_register(const persica_endpoint *endpoint,
                                         void *start,
                                         size_t len,
                                         persica_memory memory,
                                         persica_region **region);

// Like `persica_endpoint_register`, for memory that no call of any process may write.
//
// Order: none. Threads: any.
persica_status persica_endpoint_register_read_only(const persica_endpoint *endpoint,
                                                   const void *start,
                                                   size_t len,
                                                   persica_memory memory,
                                                   persica_region **region);

// Waits for the oldest message from any peer, and leaves other events where they are. A loss does not end the wait.
//
// Order: the writes of a message's request have landed, and its reads have been served. Threads: any.
persica_status persica_endpoint_receive(const persica_endpoint *endpoint,
                                        const persica_limits *limits,
                                        persica_event **message);

// Waits for the oldest event. With a timeout of 0, `PERSICA_ERROR_TIMED_OUT` says that there is none.
//
// Order: as `persica_endpoint_receive`. Threads: any.
persica_status persica_endpoint_next_event(const persica_endpoint *endpoint,
                                           const persica_limits *limits,
                                           persica_event **event);

// A descriptor that is readable while there are events, and once the endpoint is closed. It is only to be polled, and
// lives as long as the endpoint.
//
// Order: none. Threads: any.
int persica_endpoint_fileno(const persica_endpoint *endpoint);

// Stops listening, cancels all requests, closes all peers and ends other threads' waits. Messages that have not left
// yet are dropped, and so are unread events.
//
// Order: after `PERSICA_OK`, destroyed regions are released, and any other will be as it is destroyed. It waits for no
// peer, and gives `PERSICA_ERROR_BUSY` while one can still reach GPU memory that it has mapped, or the memory of
// requests on libfabric. It is closed all the same, and a later call says whether that has ended. Threads: any.
persica_status persica_endpoint_close(const persica_endpoint *endpoint);

// Closes the endpoint, and frees it.
//
// Order: as `persica_endpoint_close`. Threads: alone on `endpoint`.
void persica_endpoint_destroy(persica_endpoint *endpoint);

// Frees the event, and all that it points to.
//
// Order: none. Threads: alone on `event`.
void persica_event_destroy(persica_event *event);

// The number by which errors name it, from 1. No other peer of this process has it, now or later.
//
// Order: none. Threads: any.
uint64_t persica_peer_id(const persica_peer *peer);

// Gives its address.
//
// Order: none. Threads: any.
persica_status persica_peer_address(const persica_peer *peer, persica_address *address);

// Fails with `PERSICA_ERROR_PEER_LOST` once the peer is lost or closed.
//
// Order: none. Threads: any.
persica_status persica_peer_check(const persica_peer *peer);

// Makes another object for the same peer.
//
// Order: none. Threads: any.
persica_status persica_peer_copy(const persica_peer *peer, persica_peer **copy);

// Attaches the region of this peer that `bytes` name. The handle serves its requests, and no queue, chain or stream.
//
// Order: does not wait. Threads: any.
persica_status persica_peer_attach(const persica_peer *peer,
                                   const persica_handle_bytes *bytes,
                                   persica_handle **handle);

// Posts a request that copies each part from here to there. Unless `notify` is null, a copy of its `notify_len` bytes
// goes with it as a message.
//
// Order: the message arrives after all parts have landed. Parts and requests are unordered. Threads: any.
persica_status persica_peer_write(const persica_peer *peer,
                                  const persica_part *parts,
                                  size_t count,
                                  const void *notify,
                                  size_t notify_len,
                                  persica_request **request);

// Like `persica_peer_write`, from there to here.
//
// Order: the message arrives after all parts have been read. Threads: any.
persica_status persica_peer_read(const persica_peer *peer,
                                 const persica_part *parts,
                                 size_t count,
                                 const void *notify,
                                 size_t notify_len,
                                 persica_request **request);

// Like `persica_peer_write`, from each of `count` pages here to the page there in the same position of its list. Both
// regions are cut into pages of `page_len` bytes, which are numbered from 0.
//
// Order: as `persica_peer_write`. Threads: any.
persica_status persica_peer_write_pages(const persica_peer *peer,
                                        const persica_region *here,
                                        const size_t *my_pages,
                                        const persica_handle *there,
                                        const size_t *their_pages,
                                        size_t count,
                                        size_t page_len,
                                        const void *notify,
                                        size_t notify_len,
                                        persica_request **request);

// Like `persica_peer_write_pages`, from there to here.
//
// Order: as `persica_peer_read`. Threads: any.
persica_status persica_peer_read_pages(const persica_peer *peer,
                                       const persica_region *here,
                                       const size_t *my_pages,
                                       const persica_handle *there,
                                       const size_t *their_pages,
                                       size_t count,
                                       size_t page_len,
                                       const void *notify,
                                       size_t notify_len,
                                       persica_request **request);

// Sends a copy of `len` bytes, at most `PERSICA_MAX_MESSAGE_LEN`.
//
// Order: messages to one peer arrive once and in order, with a request or without. Threads: any.
persica_status persica_peer_send(const persica_peer *peer, const void *data, size_t len);

// Waits for this peer's oldest message. Once none is left, it fails as `persica_peer_check` does.
//
// Order: as `persica_endpoint_receive`. Threads: any.
persica_status persica_peer_receive(const persica_peer *peer,
                                    const persica_limits *limits,
                                    persica_event **message);

// Cancels the peer's requests and ends the connection, which the other end sees as a loss.
//
// Order: messages that have been sent still arrive while the endpoint is open, unless a request was under way or the
// peer takes less than 256 KiB of them in a timeout. Until they have, it can still read and write this end's
// regions. Threads: any.
persica_status persica_peer_close(const persica_peer *peer);

// Like `persica_peer_close`, but drops the messages that have not left.
//
// Order: nothing more of the peer's lands here, except in memory that it has mapped: regions of this host that are
// allocated or on a GPU. libfabric cannot stop the writes that are under way. Threads: any.
persica_status persica_peer_abort(const persica_peer *peer);

// Frees this object, and leaves the connection as it is.
//
// Order: none. Threads: alone on `peer`.
void persica_peer_destroy(persica_peer *peer);

// The number by which its event names it, from 1. No other request of this process has it.
//
// Order: none. Threads: any.
uint64_t persica_request_id(const persica_request *request);

// Does any pending work once, and says whether the request has ended, in any way.
//
// Order: if it has, as `persica_request_wait`. Threads: any.
bool persica_request_done(const persica_request *request);

// Waits for its end. It goes on after `PERSICA_ERROR_TIMED_OUT`.
//
// Order: after `PERSICA_OK`, all its bytes are in place and its message has arrived. Threads: any.
persica_status persica_request_wait(const persica_request *request, const persica_limits *limits);

// Ends it with `PERSICA_ERROR_CANCELLED`, and says what that took. `cancellation` may be null. What has left for the
// peer may still land there.
//
// Order: it has ended when this returns, except on libfabric, which cannot take a transfer back. Threads: any.
persica_status persica_request_cancel(const persica_request *request,
                                      persica_cancellation *cancellation);

// Frees the request, and does not cancel it.
//
// Order: none. Threads: alone on `request`.
void persica_request_destroy(persica_request *request);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

// Values. These only fill in structs: the call that is given one checks it. Order: none. Threads: any.

// The host's memory.
static inline persica_memory persica_host(void) {
    persica_memory memory = {PERSICA_MEMORY_HOST, 0};
    return memory;
}

// The memory of the GPU with this CUDA ordinal, usually from `persica_job_local_gpu`.
static inline persica_memory persica_gpu(int ordinal) {
    persica_memory memory = {PERSICA_MEMORY_GPU, ordinal};
    return memory;
}

// The place `offset` bytes into a region.
static inline persica_local persica_region_at(const persica_region *region, size_t offset) {
    persica_local place = {region, offset};
    return place;
}

// The place `offset` bytes into a handle's region.
static inline persica_remote persica_handle_at(const persica_handle *handle, size_t offset) {
    persica_remote place = {handle, offset};
    return place;
}

// The input or output of a call: in any host memory, or `offset` bytes into a region.
static inline persica_buffer persica_bytes(const void *start) {
    persica_buffer buffer = {start, NULL, 0};
    return buffer;
}
static inline persica_buffer persica_in_region(const persica_region *region, size_t offset) {
    persica_buffer buffer = {NULL, region, offset};
    return buffer;
}

// Limits with this timeout, which may be `PERSICA_FOREVER`, and no others.
static inline persica_limits persica_timeout(uint64_t nanoseconds) {
    persica_limits limits = {sizeof(persica_limits), nanoseconds, 0, NULL, 0};
    return limits;
}

// Shapes in three, two and one dimensions. Widths and pitches are in bytes.
static inline persica_shape persica_planes(size_t width, size_t rows, size_t row_pitch, size_t planes,
                                           size_t plane_pitch) {
    persica_shape shape = {width, rows, row_pitch, planes, plane_pitch};
    return shape;
}
static inline persica_shape persica_rows(size_t width, size_t rows, size_t row_pitch) {
    return persica_planes(width, rows, row_pitch, 1, 0);
}
static inline persica_shape persica_row(size_t width) {
    return persica_rows(width, 1, 0);
}

// Updates of a signal.
static inline persica_update persica_set(uint64_t value) {
    persica_update update = {PERSICA_UPDATE_SET, value};
    return update;
}
static inline persica_update persica_add(uint64_t value) {
    persica_update update = {PERSICA_UPDATE_ADD, value};
    return update;
}

// What a wait wants of a signal.
static inline persica_until persica_at_least(uint64_t value) {
    persica_until until = {PERSICA_UNTIL_AT_LEAST, value};
    return until;
}
static inline persica_until persica_at_most(uint64_t value) {
    persica_until until = {PERSICA_UNTIL_AT_MOST, value};
    return until;
}
static inline persica_until persica_equal(uint64_t value) {
    persica_until until = {PERSICA_UNTIL_EQUAL, value};
    return until;
}
static inline persica_until persica_not_equal(uint64_t value) {
    persica_until until = {PERSICA_UNTIL_NOT_EQUAL, value};
    return until;
}

// Atomics on words of 32 and 64 bits.
static inline persica_atomic persica_atomic32(persica_atomic_kind kind, uint32_t value) {
    persica_atomic atomic = {kind, 4, value, 0};
    return atomic;
}
static inline persica_atomic persica_atomic64(persica_atomic_kind kind, uint64_t value) {
    persica_atomic atomic = {kind, 8, value, 0};
    return atomic;
}
static inline persica_atomic persica_compare_swap32(uint32_t expected, uint32_t value) {
    persica_atomic atomic = {PERSICA_ATOMIC_COMPARE_SWAP, 4, value, expected};
    return atomic;
}
static inline persica_atomic persica_compare_swap64(uint64_t expected, uint64_t value) {
    persica_atomic atomic = {PERSICA_ATOMIC_COMPARE_SWAP, 8, value, expected};
    return atomic;
}

// A collective call with parts of `count` elements. It is a sum, with member 0 as its root, until those fields are set.
static inline persica_collective persica_collective_of(persica_collective_kind kind, persica_buffer from,
                                                       persica_buffer into, size_t count, persica_element element) {
    persica_collective collective = {sizeof(persica_collective), kind, element, PERSICA_OPERATOR_SUM, 0,
                                     from, into, count, NULL, NULL};
    return collective;
}

// Entries of a chain.
static inline persica_entry persica_entry_fence(void) {
    persica_entry entry = {sizeof(persica_entry), PERSICA_ENTRY_FENCE, {NULL, 0}, {0, 0, 0, 0, 0},
                           {NULL, 0}, {0, 0, 0, 0, 0}, {PERSICA_UPDATE_SET, 0}};
    return entry;
}
static inline persica_entry persica_entry_put(persica_local from, persica_shape from_shape, persica_remote to,
                                              persica_shape to_shape) {
    persica_entry entry = persica_entry_fence();
    entry.kind = PERSICA_ENTRY_PUT;
    entry.local = from;
    entry.local_shape = from_shape;
    entry.remote = to;
    entry.remote_shape = to_shape;
    return entry;
}
static inline persica_entry persica_entry_get(persica_remote from, persica_shape from_shape, persica_local into,
                                              persica_shape into_shape) {
    persica_entry entry = persica_entry_put(into, into_shape, from, from_shape);
    entry.kind = PERSICA_ENTRY_GET;
    return entry;
}
static inline persica_entry persica_entry_signal(persica_remote signal, persica_update update) {
    persica_entry entry = persica_entry_fence();
    entry.kind = PERSICA_ENTRY_SIGNAL;
    entry.remote = signal;
    entry.update = update;
    return entry;
}

#endif
