//! Decodes the driver's events.

use bytemuck::Pod;

use crate::driver::DriverCode;
use crate::driver::abi::{
    self, ContextEvent, ErrorEvent, EventBuffer, FunctionsEvent, ImageEvent, KernelEvent,
};
use crate::live::protocol::DriverEvent;
use crate::model::{Context, ContextId, DeviceId, Module, ModuleId, Pc};

fn view<T: Pod>(event: &EventBuffer) -> T {
    bytemuck::pod_read_unaligned(&event[..size_of::<T>()])
}

/// `None` for a kind that is unknown or of no interest.
pub(super) fn decode(event: &EventBuffer) -> Option<DriverEvent> {
    let context = |id, device| Context { id: ContextId(id), device: DeviceId(device) };
    let (image, subject, error): (ImageEvent, ContextEvent, ErrorEvent) =
        (view(event), view(event), view(event));
    Some(match error.kind {
        abi::EVENT_CTX_CREATE => DriverEvent::ContextCreated(context(subject.context, subject.device)),
        abi::EVENT_CTX_DESTROY => DriverEvent::ContextDestroyed(context(subject.context, subject.device)),
        abi::EVENT_ELF_IMAGE_LOADED => {
            let module = Module {
                id: ModuleId(image.module),
                context: context(image.context, image.device),
                size: image.size,
                is_system: image.properties & abi::ELF_IMAGE_PROPERTIES_SYSTEM != 0,
            };
            DriverEvent::ModuleLoaded { module, handle: image.handle }
        }
        abi::EVENT_ELF_IMAGE_UNLOADED => DriverEvent::ModuleUnloaded(ModuleId(image.module)),
        abi::EVENT_FUNCTIONS_LOADED => {
            let FunctionsEvent { module, count, .. } = view(event);
            DriverEvent::FunctionsLoaded { module: ModuleId(module), count }
        }
        abi::EVENT_KERNEL_READY => {
            let KernelEvent { device, module, entry, .. } = view(event);
            DriverEvent::Launch { device: DeviceId(device), module: ModuleId(module), entry: Pc(entry) }
        }
        abi::EVENT_ALL_DEVICES_SUSPENDED => DriverEvent::Suspended,
        abi::EVENT_ATTACH_COMPLETE => DriverEvent::AttachComplete,
        abi::EVENT_DETACH_COMPLETE => DriverEvent::DetachComplete,
        abi::EVENT_INTERNAL_ERROR => DriverEvent::InternalError(DriverCode(error.code)),
        kind => {
            tracing::debug!(kind, "ignored an event");
            return None;
        }
    })
}
