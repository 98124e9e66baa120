model Brake
          input Real load; input Real drag;
          output Real speed(start = 0, fixed = true);
          Real wear(start = 0, fixed = true);
          Real grip = min(1, max(0.2, 8 - wear));
        equation
          der(wear) = drag;
          der(speed) = load - grip * speed - 0.1 * drag;
        end Brake;