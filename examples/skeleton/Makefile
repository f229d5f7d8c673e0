# Builds the plug-in against an installed Ferrule: make PREFIX=/where/it/was/installed
PREFIX ?= /usr/local
CFLAGS ?= -O2 -Wall -Wextra

skeleton.so: skeleton.c
	$(CC) $(CFLAGS) -shared -fPIC -I$(PREFIX)/include $< -o $@ -L$(PREFIX)/lib -lferrule
