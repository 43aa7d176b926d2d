#![no_main]

use tensorlet::formats::zip;

/// Follows an archive's records as js/files/archive.ts does, and reads the members that need no inflating.
fn check_archive(file: &[u8]) -> Option<()> {
    let place = zip::find_directory(file, file.len() as u64).ok()?;
    for member in zip::members(&file[place.start as usize..place.end as usize], place.start).ok()? {
        let header = &file[member.offset as usize..];
        let data = header.get(zip::local_header_len(header).ok()? as usize..)?.get(..member.stored_bytes as usize)?;
        if !member.is_deflated {
            tensorlet_fuzz::check_file(data);
        }
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    tensorlet_fuzz::check_file(file);
    check_archive(file);
});
