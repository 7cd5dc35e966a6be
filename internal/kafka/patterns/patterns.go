// Package patterns compiles the regular expressions that clients send, as in a subscription.
package patterns

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
)

const (
	maxPatternBytes = 32 << 10
	// maxRepeatedSteps bounds what counts such as {1000} add to the program. Without it,
	// a pattern of 20 KiB compiles to over 100 MiB.
	maxRepeatedSteps = 4 << 10
)

// Compile compiles a client's regular expression in bounded memory, to
// find the longest match.
func Compile(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("a regular expression can have at most %d bytes", maxPatternBytes)
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if steps(tree) > 2*len(pattern)+maxRepeatedSteps {
		return nil, errors.New("the regular expression repeats too much; use * or + in place of large counts")
	}
	regex, err := regexp.Compile(pattern)
	if err == nil {
		regex.Longest()
	}
	return regex, err
}

// steps estimates the length of the compiled program.
func steps(tree *syntax.Regexp) int {
	if tree.Op == syntax.OpLiteral {
		return len(tree.Rune)
	}
	total := 1
	for _, sub := range tree.Sub {
		total += steps(sub)
	}
	return total * max(tree.Min, tree.Max, 1)
}
