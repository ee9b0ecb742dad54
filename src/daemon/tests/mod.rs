mod access;
mod controller;
mod released;
mod takeover;
