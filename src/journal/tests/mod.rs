mod codec;
mod damage;
mod formats;
mod growth;
mod reading;
mod shared;
mod support;

pub use self::support::{Bucket, Scratch, frozen};
