package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// Confirm prints question before a deletion, and returns an error unless the user answers yes.
func Confirm(ctx context.Context, cmd *cobra.Command, question string) error {
	fmt.Fprint(cmd.ErrOrStderr(), EscapeControlCharacters(question)+" [y/N] ")
	answer, err := ReadUntilCancelled(ctx, func() (string, error) {
		return bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 1024)).ReadString('\n')
	})

	answer = strings.ToLower(strings.TrimSpace(answer))
	switch {
	case answer == "y" || answer == "yes":
		return nil
	case answer == "" && errors.Is(err, io.EOF):
		fmt.Fprintln(cmd.ErrOrStderr())
		return Usagef("nothing was deleted, because standard input gave no answer: add --yes to delete without asking")
	}
	return errors.New("nothing was deleted")
}
