#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fleetmind::fuzzing::helper_request(bytes));
