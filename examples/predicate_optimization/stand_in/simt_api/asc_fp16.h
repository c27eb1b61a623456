// Stands in for the CANN header of this name.
#include "stand_in.h"
