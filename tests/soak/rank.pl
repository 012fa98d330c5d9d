#!/usr/bin/perl
# rank.pl die|exit|ignore CHILDREN: a rank of the soak. It sleeps, and writes what befalls it to the journal.
# Perl without modules starts in a tenth of Python's time.
#
# The files are named pipes that nobody drains, so that one byte wakes all who wait: `finish` tells ranks to succeed,
# and `superseded.N` tells what is left of attempt N that a later one has begun, which makes it write at once.
my ($on_term, $children) = @ARGV;
my $attempt = $ENV{DLAUNCH_ATTEMPT} + 100 * $ENV{SLURM_RESTART_COUNT};    # Each run of a requeued job counts from 0.

sub open_pipe { open(my $pipe, '+<', "pipes/$_[0]") or die "pipes/$_[0]: $!"; $pipe }
my ($journal, $finish, $superseded) = map { open_pipe($_) } 'journal', 'finish', "superseded.$attempt";
open(my $name, '<', '/proc/sys/kernel/hostname') or die "hostname: $!";
chomp(my $host = <$name>);

sub note { syswrite $journal, "$_[0] $attempt $ENV{RANK} $ENV{WORLD_SIZE} $host $$ $ENV{TORCHELASTIC_RESTART_COUNT}\n" }

sub wait_for {
    my $wanted = '';
    vec($wanted, fileno $_, 1) = 1 for @_;
    my $ready;
    1 until select($ready = $wanted, undef, undef, undef) > 0;
    grep { vec $ready, fileno $_, 1 } @_;
}

# A child never ends by itself, and no signal to the rank's process group reaches it.
for (1 .. $children) {
    last if fork // die "fork: $!";
    setpgrp;
    $children = -1;
}
if ($children < 0) {
    wait_for($superseded);
    note('write');
    sleep while 1;
}

$SIG{USR1} = sub { note('fail'); exit 42 };
$SIG{USR2} = sub { note('save'); select undef, undef, undef, 0.3; exit 0 };
$SIG{TERM} = sub {
    note('stop');
    exit 0 if $on_term eq 'exit';
    if ($on_term eq 'die') { $SIG{TERM} = 'DEFAULT'; kill TERM => $$ }
};
note('start');
syswrite open_pipe("superseded.$_"), 'x' for 0 .. $attempt - 1;
if (grep { $_ == $superseded } wait_for($finish, $superseded)) {
    note('write');
    wait_for($finish);
}
note('done');
