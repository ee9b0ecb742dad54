mod access;
mod controller;
mod history;
mod released;
mod takeover;
