pub mod released;
