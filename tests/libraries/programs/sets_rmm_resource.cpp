#include <rmm/mr/managed_memory_resource.hpp>
#include <rmm/mr/per_device_resource.hpp>

static const rmm::cuda_device_id first{0};

extern "C" void set_managed() {
    rmm::mr::set_per_device_resource(first, rmm::mr::managed_memory_resource{});
}

extern "C" int is_managed() {
    rmm::mr::managed_memory_resource managed;
    return rmm::mr::get_per_device_resource_ref(first) == rmm::device_async_resource_ref{managed};
}
