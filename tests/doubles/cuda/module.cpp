#include "module.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "ptx/source.h"
#include "stream.h"

namespace {

struct Module {
    Context *context;
    std::shared_ptr<const ptx::Source> source;
};

auto &modules = *new std::map<CUmodule, Module>;
auto &functions = *new std::map<CUfunction, Function>;

Module &find_module(CUmodule handle) {
    auto found = modules.find(handle);
    require(found != modules.end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
}

// Loading code can synchronise the context, which deadlocks against a kernel that waits for the caller.
void wait_for_kernels(Lock &lock, Context &context) { synchronize(lock, context, kernels_of(context)); }

}  // namespace

Function find_function(CUfunction handle) {
    auto found = functions.find(handle);
    require(found != functions.end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
}

void destroy_modules(Context &context) {
    erase_values(functions, [&](const Function &function) { return function.context == &context; });
    erase_values(modules, [&](const Module &module) { return module.context == &context; });
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return call([&](Lock &lock) {
        Context &context = current_context();
        require(module && image);
        const char *text = static_cast<const char *>(image);
        require(strstr(text, ".version"), CUDA_ERROR_INVALID_IMAGE);
        lock.unlock();
        auto source = std::make_shared<const ptx::Source>(text);
        lock.lock();
        wait_for_kernels(lock, context);
        *module = new_handle<CUmodule>();
        modules[*module] = {&context, std::move(source)};
    });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
    return call([&](Lock &lock) {
        Context &context = current_context();
        require(function && name);
        Module module = find_module(handle);
        require(module.source->has_kernel(name), CUDA_ERROR_NOT_FOUND);
        auto find_loaded = [&] {
            return std::find_if(functions.begin(), functions.end(), [&](const auto &known) {
                return known.second.module == handle && known.second.program->name == name;
            });
        };
        if (find_loaded() == functions.end()) {
            lock.unlock();
            auto program = std::make_shared<const ptx::Program>(module.source->decode(name));
            lock.lock();
            wait_for_kernels(lock, context);
            find_module(handle);  // It may have been unloaded during the wait.
            functions[new_handle<CUfunction>()] = {module.context, handle, std::move(program)};
        }
        *function = find_loaded()->first;
    });
}

CUresult cuModuleUnload(CUmodule handle) {
    return call([&](Lock &lock) {
        current_context();
        wait_for_kernels(lock, *find_module(handle).context);
        erase_values(functions, [&](const Function &function) { return function.module == handle; });
        modules.erase(handle);
    });
}
