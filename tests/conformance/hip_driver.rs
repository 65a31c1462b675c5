//! The HIP driver's own behaviour, on the stand-in.

use std::process::Command;

use sumfact::gpu::hip::Hip;
use sumfact::gpu::{Driver, Launch, Vendor};
use sumfact::{Context, ErrorKind, Memory, Ownership, Stream};

use crate::data::{download, refused};
use crate::host::{HipHost, Host};

crate::suite!(&Hip:
    the_stand_in_refuses_what_hip_refuses,
    the_hosts_device_is_used_and_kept,
    a_device_in_use_goes_before_the_ranks_own,
    only_the_devices_own_memory_adds_natively,
    an_unknown_architecture_is_an_error,
);

fn the_stand_in_refuses_what_hip_refuses(hip: &Hip) {
    let source =
        "#define SF_ENTRY store\nnamespace sumfact { extern \"C\" __global__ void store(double *x) { *x = 1; } }";
    let image = Hip::compiler(hip.capabilities()).unwrap().compile(source).unwrap();
    let (on_device, mut on_host) = (hip.allocate(8).unwrap(), 0f64);
    let on_host = (&raw mut on_host).cast::<u8>();
    // SAFETY: the image is the compiler's, and only the calls with valid arguments run.
    unsafe {
        let function = hip.load(&image, c"store", 0).unwrap();
        let launch = |threads, shared_bytes, mut target: *mut u8| {
            hip.launch(
                Stream::DEFAULT,
                &function,
                Launch { blocks: 1, threads, shared_bytes },
                &mut [(&raw mut target).cast()],
            )
        };
        for result in [launch(1025, 0, on_device), launch(64, 65537, on_device), launch(64, 0, on_host)] {
            refused(result, ErrorKind::Device, "hipModuleLaunchKernel failed");
        }
        let runs = sumfact::spec::Runs { source: on_device, target: on_host, bytes: 8, count: 1, pitches: [8; 2] };
        refused(hip.transfer(Stream::DEFAULT, Memory::Device, runs), ErrorKind::Device, "HIP error 1");
        refused(hip.load(&image, c"other", 0), ErrorKind::Device, "HIP error 500");
        refused(Hip::open(Some(1)).unwrap().load(&image, c"store", 0), ErrorKind::Device, "HIP error 209");

        launch(1024, 65536, on_device).unwrap();
        hip.transfer(Stream::DEFAULT, Memory::Host, runs).unwrap();
        hip.synchronize(Stream::DEFAULT).unwrap();
        assert_eq!(*on_host.cast::<f64>(), 1.0);
        hip.free(on_device);
    }
}

fn a_device_in_use_goes_before_the_ranks_own(hip: &Hip) {
    let (array, mut resource) = (hip.allocate(8).unwrap(), "hip".parse::<sumfact::Resource>().unwrap());
    resource.rank_on_node = Some(1);
    // On a new thread, no other test has chosen a device.
    let opened = std::thread::spawn(move || Context::open(&resource)).join().unwrap();
    assert!(opened.unwrap().description().contains("gfx90a"));
    // SAFETY: the array is this driver's.
    unsafe { hip.free(array) }
}

fn the_hosts_device_is_used_and_kept(_: &Hip) {
    let host = HipHost::new(1);
    let x = Context::new("hip:device=0").unwrap().vector_from(&[1.0, 2.0]).unwrap();
    x.scale(2.0).unwrap();
    assert_eq!(download(&x), [2.0, 4.0]);
    // SAFETY: the call is refused before the array is used.
    let borrowed = unsafe { x.set_pointer::<f64>(Memory::Device, Ownership::Borrow, host.allocate(16).cast()) };
    refused(borrowed, ErrorKind::InvalidArgument, "device memory");
    assert!(x.context().description().contains("gfx90a:sramecc+:xnack-"));
    assert!(Context::new("hip").unwrap().description().contains("gfx1100"));
    refused(Context::new("hip:device=3"), ErrorKind::InvalidArgument, "less than 3");
}

fn only_the_devices_own_memory_adds_natively(hip: &Hip) {
    let pointers = [HipHost::new(0).allocate(8).cast_const(), HipHost::new(1).allocate(8), &0u8];
    assert_eq!(pointers.map(|pointer| hip.adds_natively(pointer)), [true, false, false]);
}

fn an_unknown_architecture_is_an_error(_: &Hip) {
    refused(Context::new("hip:device=2"), ErrorKind::Unavailable, "does not compile for \"gfx9999\"");
    let info =
        String::from_utf8(Command::new(env!("CARGO_BIN_EXE_sumfact")).arg("info").output().unwrap().stdout).unwrap();
    assert!(info.contains("hip: available") && info.contains("device 2: unavailable"), "{info}");
}
