//! Cargo wants a target. The work is done by ../build.rs.
