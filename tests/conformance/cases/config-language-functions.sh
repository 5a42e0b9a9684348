# Macro functions, defaults, indirect names, and text that only looks like a macro.
cat >my.conf <<'EOF'
N = 5
HALF = 2.5
EMPTY =
POINTER = N
FILE = /data/run/input.tar.gz
QUOTED = "/a b/c.txt"
COLOURS = red, green ,blue
JOINED = strcat("a", "b")
DEFAULTS = $(UNSET:a b,c) $(EMPTY:spare) $(N:unused) $(UNSET:$(UNSET:$(N)))
NOT_MACROS = $(UNSET:a-b) $( N ) $HOME $FOO(N) $$(Memory) $$([1+$(N)]) $(DOLLAR)(N) $(N
INDIRECT = $($(POINTER)) $$($(POINTER))
FROM_ENV = $ENV(FLAVOUR) $ENV(NO_SUCH_VARIABLE) $ENV(NO_SUCH_VARIABLE:plain)
INTEGERS = $INT(HALF) $INT(2*3) $INT(N,%03d) $INT(-1,%x) $INT(N,%d%%) $INT(true)
REALS = $REAL(N) $REAL(HALF) $REAL(1/3.0) $REAL(N,%.2f) $REAL(N,%g)
STRINGS = $STRING(JOINED) $STRING(JOINED,[%4s]) $STRING(QUOTED) $STRING(COLOURS)
VALUES = $EVAL(JOINED) $EVAL(HALF) $EVAL(2>1) $EVAL(1/0) $EVAL(nothing)
PARTS = $SUBSTR(FILE,10) $SUBSTR(FILE,-2) $SUBSTR(FILE,1,-7) $SUBSTR(FILE,N,N)
CHOSEN = $CHOICE(1,COLOURS) $CHOICE(0,a,b) $RANDOM_CHOICE(same,same) $RANDOM_INTEGER(3,4,5)
PATHS = $Fp(FILE) $Fpb(FILE) $Fdd(FILE) $Fdnx(FILE) $Fn(FILE) $Fxb(FILE) $Fw(FILE) $Fqa(QUOTED) $Fnx(QUOTED)
NAMES = $BASENAME(FILE) $BASENAME(FILE,.tar.gz) $DIRNAME(FILE)
EOF
export CONDOR_CONFIG=$PWD/my.conf FLAVOUR=mint
show condor_config_val DEFAULTS NOT_MACROS INDIRECT FROM_ENV INTEGERS REALS STRINGS VALUES PARTS CHOSEN PATHS NAMES
show condor_config_val -macro '$(N) of $(HOUR)'
