#include "stream.h"

#include <signal.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "capture.h"
#include "simulated_gpu.h"

namespace {

constexpr int least_priority = 0, greatest_priority = -5;

// A destroyed stream stays here until its queue is empty.
auto &streams = *new std::vector<std::shared_ptr<Stream>>;
// Notified when work finishes or the hold ends.
auto &progress = *new std::condition_variable;
bool held = false;
// The latest work of any stream, when they share one hardware queue.
auto &end_of_shared_queue = *new Marks;
auto &blocking_launch = *new Marks;

// Threads started meanwhile inherit the mask, and so leave signals to the program's own threads.
// Faults stay open, for the program's crash report.
class SignalsBlocked {
public:
    SignalsBlocked() {
        sigset_t blocked;
        sigfillset(&blocked);
        sigdelset(&blocked, SIGSEGV);
        sigdelset(&blocked, SIGBUS);
        pthread_sigmask(SIG_SETMASK, &blocked, &before);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }

private:
    sigset_t before;
};

bool wait_for_each_other(Stream::Type one, Stream::Type other) {
    using Type = Stream::Type;
    return (one == Type::null && other == Type::blocking) || (one == Type::blocking && other == Type::null);
}

// Asking after the NULL stream also asks after the streams that it waits for.
Marks awaited_work(Stream &stream) {
    refuse_if_capturing(stream);
    refuse_if_unsafe();
    return stream.type == Stream::Type::null ? stream.prerequisites() : Marks{stream.end()};
}

}  // namespace

std::shared_ptr<Stream> Stream::start(Context &context, Type type, int priority) {
    auto stream = std::make_shared<Stream>(context, type, priority);
    SignalsBlocked blocked;
    std::thread(&Stream::serve, stream).detach();
    return streams.emplace_back(stream);
}

Marks Stream::prerequisites() {
    Marks marks;
    for (const auto &other : streams) {
        bool ordered =
            other.get() == this || (&other->context == &context && wait_for_each_other(type, other->type));
        if (ordered) marks.push_back(other->end());
    }
    return marks;
}

Mark Stream::enqueue(Work work) {
    if (destroyed) die("a stream was destroyed while another thread was issuing work to it");
    for (Mark &mark : prerequisites()) work.after.push_back(std::move(mark));
    for (const Mark &mark : end_of_shared_queue) work.after.push_back(mark);
    enqueued++;
    if (work.is_kernel) last_kernel = enqueued;
    if (settings.one_queue) end_of_shared_queue = {end()};
    queue.push_back(std::move(work));
    queue_changed.notify_one();
    return end();
}

void Stream::destroy() {
    leave_capture(*this);
    destroyed = true;
    queue_changed.notify_one();
}

void Stream::serve() {
    pthread_setname_np(pthread_self(), "simulated-gpu");
    Lock lock(driver_mutex);
    for (;;) {
        queue_changed.wait(lock, [&] { return destroyed || !queue.empty(); });
        if (queue.empty()) break;
        carry_out(lock, queue.front());
        queue.pop_front();
        finished++;
        progress.notify_all();
    }
    streams.erase(std::find(streams.begin(), streams.end(), shared_from_this()));
}

void Stream::carry_out(Lock &lock, const Work &work) {
    progress.wait(lock, [&] { return reached(work.after) && !(held && work.run); });
    if (work.run && context.sticky_error == CUDA_SUCCESS) {
        lock.unlock();
        CUresult result = work.run();
        lock.lock();
        if (context.sticky_error == CUDA_SUCCESS) context.sticky_error = result;
    }
    if (work.finish) work.finish();
}

std::shared_ptr<Stream> null_stream(Context &context) {
    for (const auto &stream : streams)
        if (&stream->context == &context && stream->type == Stream::Type::null && !stream->destroyed)
            return stream;
    return Stream::start(context, Stream::Type::null);
}

std::shared_ptr<Stream> look_up_stream(CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY) return null_stream(current_context());
    if (handle == CU_STREAM_PER_THREAD) die("CU_STREAM_PER_THREAD is not simulated");
    auto found = std::find_if(streams.begin(), streams.end(),
                              [&](const auto &stream) { return stream->handle == handle; });
    require(found != streams.end() && !(*found)->destroyed, CUDA_ERROR_INVALID_HANDLE);
    (*found)->context.require_healthy();
    return *found;
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
    auto stream = look_up_stream(handle);
    if (stream->type == Stream::Type::null) refuse_implicit_dependency(stream->context);
    return stream;
}

void destroy_streams(Context &context) {
    for (const auto &stream : streams)
        if (&stream->context == &context) stream->destroy();
}

std::shared_ptr<Stream> await_turn(Lock &lock, CUstream handle) {
    progress.wait(lock, [] { return reached(blocking_launch); });
    return find_stream(handle);
}

void end_launch(Lock &lock, const Mark &done) {
    if (!settings.blocking_launch) return;
    blocking_launch = {done};
    synchronize(lock, done.stream->context, {done});
}

Marks work_of(Context &context) {
    Marks marks;
    for (const auto &stream : streams)
        if (&stream->context == &context) marks.push_back(stream->end());
    return marks;
}

Marks kernels_of(Context &context) {
    Marks marks = work_of(context);
    for (Mark &mark : marks) mark = mark.stream->end_of_kernels();
    return marks;
}

bool reached(const Marks &marks) {
    return std::all_of(marks.begin(), marks.end(),
                       [](const Mark &mark) { return mark.stream->has_finished(mark.count); });
}

void wait(Lock &lock, const Marks &marks) {
    progress.wait(lock, [&] { return reached(marks); });
}

void synchronize(Lock &lock, Context &context, const Marks &marks) {
    counters.synchronizations++;
    wait(lock, marks);
    context.require_healthy();
}

CUresult query(const std::function<bool()> &done) {
    bool ready = false;
    CUresult result = call([&](Lock &) { ready = done(); });
    if (result != CUDA_SUCCESS || ready) return result;
    // A real device needs no core, but here the poller may be sitting on the one that the work needs.
    std::this_thread::yield();
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return call([&](Lock &) {
        require(stream && (flags & ~CU_STREAM_NON_BLOCKING) == 0);
        auto type = flags ? Stream::Type::non_blocking : Stream::Type::blocking;
        priority = std::clamp(priority, greatest_priority, least_priority);
        *stream = Stream::start(current_context(), type, priority)->handle;
    });
}

CUresult cuStreamGetPriority(CUstream handle, int *priority) {
    return call([&](Lock &) { out(priority) = look_up_stream(handle)->priority; });
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    return call([&](Lock &) {
        current_context();
        if (least) *least = least_priority;
        if (greatest) *greatest = greatest_priority;
    });
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    return call([&](Lock &) {
        auto stream = look_up_stream(handle);
        require(stream->type != Stream::Type::null, CUDA_ERROR_INVALID_HANDLE);
        stream->destroy();
    });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    return call([&](Lock &) { out(context) = &look_up_stream(handle)->context; });
}

CUresult cuStreamQuery(CUstream handle) {
    return query([&] { return reached(awaited_work(*find_stream(handle))); });
}

CUresult cuStreamSynchronize(CUstream handle) {
    return call([&](Lock &lock) {
        auto stream = find_stream(handle);
        synchronize(lock, stream->context, awaited_work(*stream));
    });
}

void simulated_gpu_hold_copies(int hold) {
    Lock lock(driver_mutex);
    held = hold != 0;
    progress.notify_all();
}
