// Streams: each is a queue of work with a thread of its own.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "context.h"

class Stream;

// The point at which a stream has finished its first `count` pieces of work.
struct Mark {
    std::shared_ptr<Stream> stream;
    uint64_t count;
};
using Marks = std::vector<Mark>;

struct Work {
    // What must be reached first, besides the earlier work of its own stream.
    Marks after;
    // The device's part. It runs without the lock, so it may take any time. An error is sticky.
    std::function<CUresult()> run;
    // Book-keeping, under the lock. It happens even when a sticky error skips `run`.
    std::function<void()> finish;
    bool is_kernel = false;
};

class Stream : public std::enable_shared_from_this<Stream> {
public:
    enum class Type { null, blocking, non_blocking };

    static std::shared_ptr<Stream> start(Context &context, Type type, int priority = 0);
    Stream(Context &context, Type type, int priority) : context(context), type(type), priority(priority) {}

    // Returns the mark that follows the work.
    Mark enqueue(Work work);
    Mark end() { return {shared_from_this(), enqueued}; }
    Mark end_of_kernels() { return {shared_from_this(), last_kernel}; }
    // What new work would wait for: this stream, and others by the rules of the legacy NULL stream.
    Marks prerequisites();
    bool has_finished(uint64_t count) const { return finished >= count; }
    // The queued work still runs.
    void destroy();

    Context &context;
    const Type type;
    // A lower number gets a free place on the GPU first.
    const int priority;
    const CUstream handle = new_handle<CUstream>();
    bool destroyed = false;

private:
    void serve();
    void carry_out(Lock &lock, const Work &work);

    std::deque<Work> queue;
    std::condition_variable queue_changed;
    uint64_t enqueued = 0, finished = 0, last_kernel = 0;
};

// Refuses a destroyed stream, one whose context has failed, and NULL with no current context.
std::shared_ptr<Stream> look_up_stream(CUstream handle);
// The same for a call that uses the stream, which a capture can forbid for the NULL stream.
std::shared_ptr<Stream> find_stream(CUstream handle);
std::shared_ptr<Stream> null_stream(Context &context);
void destroy_streams(Context &context);

// The stream for a launch, copy or fill, once no other thread is inside a blocking launch.
std::shared_ptr<Stream> await_turn(Lock &lock, CUstream handle);
// Where launches block, waits for this one and keeps other threads' work out meanwhile.
void end_launch(Lock &lock, const Mark &done);

// All that is queued in a context, in destroyed streams too.
Marks work_of(Context &context);
Marks kernels_of(Context &context);
bool reached(const Marks &marks);
void wait(Lock &lock, const Marks &marks);
// Waits, and then refuses if the context has failed.
void synchronize(Lock &lock, Context &context, const Marks &marks);
// Makes the call of a query, whose body says whether the work is done.
CUresult query(const std::function<bool()> &done);
