#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    tensorlet_fuzz::check_file(file);
});
