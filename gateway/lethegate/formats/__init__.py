"""What is stored or sent: forget sets, fits and the admin API's bodies."""
