// Package terminal is what the logdump and kauri commands share: how they print
// results and records, and how they read offsets, times and records.
//
// Text is escaped on its way out, so no path, key or message can send control
// sequences to a terminal. Only [Output.Raw] leaves that to its caller.
package terminal
