BUILD ?= build
CFLAGS ?= -O2 -g
CXXFLAGS ?= -O2 -g
PACKAGES := popt libcjson libarchive libcurl libpcre2-8 libutf8proc nettle tomlplusplus
ALL_CPPFLAGS := -I. -D_GNU_SOURCE $(shell pkg-config --cflags $(PACKAGES)) $(CPPFLAGS)
COMMON := -Wall -Wextra -Werror -Wshadow -fPIC -pthread -ffp-contract=off -fno-semantic-interposition $(SANITIZE)
ALL_CFLAGS := -std=gnu11 $(COMMON) -Wmissing-prototypes -Wvla $(CFLAGS)
LIBS := $(shell pkg-config --libs $(PACKAGES)) -lstdc++ -lm -pthread
SOURCES := $(shell find lib -name '*.c' -o -name '*.cpp')
OBJECTS := $(SOURCES:%=$(BUILD)/obj/%.o)
SUPPORT := $(patsubst %,$(BUILD)/obj/%.o,$(wildcard tests/support/*.c))
.SECONDARY:

all: $(BUILD)/obj/libmet.a

$(BUILD)/obj/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@
$(BUILD)/obj/%.cpp.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(ALL_CPPFLAGS) -std=c++17 $(COMMON) $(CXXFLAGS) -MMD -MP -c $< -o $@
$(BUILD)/obj/libmet.a: $(OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^
$(BUILD)/tests/%: $(BUILD)/obj/tests/%.c.o $(SUPPORT) $(BUILD)/obj/libmet.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) $^ $(LIBS) -lcmocka -o $@

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
