# Runs the named cases in turn, for ever. Each spends its time in spin(), under a known stack.
use strict;
use warnings;
no warnings 'recursion';
use List::Util 'first';

sub spin {
    my ($count, $sum) = (shift, 0);
    for my $i (1 .. $count) { $sum = ($sum * 31 + $i) % 1000003 }    # spin
    return $sum;
}

package Chain {
    sub middle {
        return main::spin(40000) + 1;    # middle
    }
    sub outer { for (1) { eval { Chain->middle } } }
}
sub chain { Chain::outer() }

# Each eval in a call from C leaves one more evaluator on the native stack.
package Tied {
    sub TIESCALAR { bless [] }
    sub FETCH { eval "1"; my @sorted = sort main::compare 2, 1 }
}
tie my $tied, 'Tied';
sub compare { spin(40000) <=> 0 }
sub matches { eval { 1 }; my $value = $tied }
sub callback { &first(\&matches, 1) }

sub descend { $_[0] > 1 ? descend($_[0] - 1) + 1 : spin(40000) }
sub deep { descend(500) }

# Each sub and its package are freed at once, and the next take their addresses.
my $serial = 0;
sub made {
    my $name = shift . $serial++ % 1000;
    eval "package $name; sub $name { main::spin(400) + 1 } $name(); 1" or die $@;
    delete $main::{"${name}::"};
}
sub odd { made('odd') }
sub even { made('even') }
sub churn { for (1 .. 50) { odd(); even() } }

my $starter = getppid;
sub worker { chain() while getppid == $starter; exit }
sub threaded { require threads; $_->join for map { threads->create(\&worker) } 1 .. 2 }
sub forked {
    my $server = $$;
    for (1 .. 2) { next if fork; $starter = $server; last }
    worker();
}

sub overwrite {
    my ($address, $bytes) = @_;
    open my $memory, '+<', '/proc/self/mem' or die $!;
    sysseek $memory, $address, 0 and syswrite $memory, $bytes or die $!;
}
sub word_at { unpack 'Q', unpack 'P8', pack 'Q', shift }
sub stuck {
    overwrite(word_at(word_at(0 + \*victim) + 32) + 4, pack 'L', 0x7fffffff);    # its name's length
    1 while 1;
}
sub victim { stuck() }
sub damaged { victim() }

$| = 1;
print "ready\n";
while (1) { main->can($_)->() for @ARGV }
