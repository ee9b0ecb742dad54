mod released;
