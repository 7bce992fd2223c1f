/* The one place that holds the version; the GNUmakefile reads it too. */
#pragma once

#define MET_VERSION "0.1.0"
