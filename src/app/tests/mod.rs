pub mod released;
mod socket;
