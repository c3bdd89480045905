#include "context.h"

#include "allocation.h"
#include "capture.h"
#include "event.h"
#include "module.h"
#include "stream.h"

namespace {

Context primary[max_devices];

// A plain array, so that it still works for calls made from a thread's exit handlers.
thread_local struct {
    Context *contexts[64];
    size_t depth;

    Context *top() const { return depth ? contexts[depth - 1] : nullptr; }
    void pop() { depth -= depth > 0; }
    void push(Context *context) {
        if (depth == std::size(contexts)) die("%zu contexts are pushed on one thread and not popped", depth);
        contexts[depth++] = context;
    }
} stack;

void require_context(CUcontext context) {
    bool known = false;
    for (int device = 0; device < settings.device_count; device++) known |= context == &primary[device];
    require(known, CUDA_ERROR_INVALID_CONTEXT);
}

Context &live_peer(CUcontext peer) {
    require_context(peer);
    require(peer->retained > 0 && peer != &current_context(), CUDA_ERROR_INVALID_CONTEXT);
    return *peer;
}

void forget_peers(Context &context) {
    context.open_to.reset();
    for (Context &peer : primary) peer.open_to[context.device] = false;
    allocations_version++;
}

}  // namespace

Context &current_context() {
    Context *context = stack.top();
    require(context, CUDA_ERROR_INVALID_CONTEXT);
    require(context->retained > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    context->require_healthy();
    return *context;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return call([&](Lock &) {
        require_device(device);
        out(context) = &primary[device];
        primary[device].device = device;
        primary[device].retained++;
    });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return call([&](Lock &lock) {
        require_device(device);
        Context &context = primary[device];
        if (context.retained == 1) wait(lock, work_of(context));
        require(context.retained > 0, CUDA_ERROR_INVALID_CONTEXT);
        if (--context.retained > 0) return;
        destroy_events(context);
        destroy_graphs(context);
        destroy_modules(context);
        destroy_streams(context);
        release_allocations(context);
        forget_peers(context);
    });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    return call([&](Lock &) {
        require(context);
        require_context(context);
        stack.push(context);
    });
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    return call([&](Lock &) {
        require(stack.top(), CUDA_ERROR_INVALID_CONTEXT);
        if (context) *context = stack.top();
        stack.pop();
    });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return call([&](Lock &) { out(context) = stack.top(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return call([&](Lock &) {
        if (context) require_context(context);
        stack.pop();
        if (context) stack.push(context);
    });
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return call([&](Lock &) { out(device) = current_context().device; });
}

CUresult cuCtxSynchronize() {
    return call([&](Lock &lock) {
        Context &context = current_context();
        refuse_if_capturing(context);
        refuse_if_unsafe();
        synchronize(lock, context, work_of(context));
    });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    return call([&](Lock &) {
        auto is_open = live_peer(peer).open_to[current_context().device];
        require(flags == 0);
        require(settings.peer_access, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        require(!is_open, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        is_open = true;
        allocations_version++;
    });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
    return call([&](Lock &) {
        auto is_open = live_peer(peer).open_to[current_context().device];
        require(is_open, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
        is_open = false;
        allocations_version++;
    });
}
