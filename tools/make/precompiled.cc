// Defines the template instantiation that precompiled.h declares.
#include "tools/make/precompiled.h"

#ifdef PATCHCRAFT_FORMAT_INSTANTIATION
PATCHCRAFT_FORMAT_INSTANTIATION;
#endif
