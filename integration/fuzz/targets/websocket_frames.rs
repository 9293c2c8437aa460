#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fetchfence::fuzzing::websocket_frames(bytes);
});
